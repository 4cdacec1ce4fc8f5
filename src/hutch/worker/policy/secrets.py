"""An environment's secrets. They are kept only in memory."""

from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import quote

from hutch.core.config import Config
from hutch.core.network.placeholders import placeholder_for
from hutch.core.network.rules import HttpRequest, Rule, parse_binding
from hutch.core.scrubbing import MASK, distinct_finder
from hutch.core.sql.urls import parse_database_url
from hutch.wire.messages.network import Access

DATABASE_PORT = 5432


def database_host(name: str) -> str:
    return f"{name.lower().replace('_', '-')}.database.hutch.internal"


@lru_cache(maxsize=64)
def _unrecognised(written: frozenset[bytes], values: tuple[str, ...]) -> tuple[bytes, ...]:
    finder = distinct_finder(each.encode() for each in values)
    return tuple(sorted(each for each in written if finder.scrub(each) != MASK))


class Secrets:
    def __init__(self, config: Config, access: Access) -> None:
        self.config = config
        self.access = access
        self.written: frozenset[bytes] = frozenset()
        """What steps wrote of secrets to files. It stays secret when a source gives a new value."""

    @property
    def values(self) -> dict[str, str]:
        return self.access.secrets

    @property
    def is_complete(self) -> bool:
        """False after the worker restarts, until a client supplies the values again."""
        return (
            self.config.secrets.keys() <= self.values.keys()
            and self.config.databases.keys() <= self.access.databases.keys()
        )

    @property
    def readable(self) -> set[bytes]:
        """The values that programs inside can have, present and earlier."""
        unbound = (name for name, secret in self.config.secrets.items() if not secret.hosts)
        present = {self.values[name].encode() for name in unbound if name in self.values}
        return present.union(self.earlier)

    @property
    def earlier(self) -> tuple[bytes, ...]:
        """What was written and is no form of a present value."""
        return _unrecognised(self.written, tuple(self.values.values())) if self.written else ()

    def variables(self) -> dict[str, str]:
        """A secret that is bound to hosts appears as a placeholder, a database as a local URL."""
        variables = {
            name: placeholder_for(name) if secret.hosts else self.values[name]
            for name, secret in self.config.secrets.items()
            if name in self.values
        }
        for name in self.config.databases.keys() & self.access.databases.keys():
            real = parse_database_url(self.access.databases[name])
            variables[f"{name.upper().replace('-', '_')}_URL"] = (
                f"{real.scheme}://{quote(real.user, '')}@{database_host(name)}:{DATABASE_PORT}"
                f"/{quote(real.database, '')}"
            )
        return variables

    def is_bound_to(self, host: str, port: int, over_tls: bool) -> bool:
        return any(self._bindings(host, port, over_tls))

    def substitutions(
        self, host: str, port: int, request: HttpRequest, over_tls: bool
    ) -> dict[bytes, bytes]:
        """The value for each placeholder that this request may carry."""
        return {
            placeholder_for(name).encode(): self.values[name].encode()
            for name, rule in self._bindings(host, port, over_tls)
            if rule.matches_strictly(request) and name in self.values
        }

    def _bindings(self, host: str, port: int, over_tls: bool) -> Iterator[tuple[str, Rule]]:
        for name, secret in self.config.secrets.items():
            for rule in map(parse_binding, secret.hosts):
                if rule.covers(host, port) and (over_tls or rule.allows_plain_http):
                    yield name, rule
