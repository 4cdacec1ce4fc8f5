"""What the user has agreed to in one repository's config.

Tighter bounds are recorded without asking, so that relaxing them again needs trust too. Each
folder with a config has a record of its own, and what was granted in one holds in all.
"""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace as replace_fields
from pathlib import Path

import msgspec
from msgspec.structs import replace

from hutch.client.config.bounds import only_bounds, relaxed_bounds
from hutch.client.config.grants import grants, public_looking_names
from hutch.client.config.protocols import Checkout
from hutch.client.config.sources import Source, user_source
from hutch.core.config import Config, Network
from hutch.core.network.rules import parse_rule
from hutch.core.text import printable
from hutch.errors import Untrusted
from hutch.util.files import write_atomically

_WITH_DEFAULTS = ("memory", "processes")
"""The limits that a config can raise as well as lower."""


class _TrustFile(msgspec.Struct, frozen=True):
    digests: tuple[str, ...] = ()
    bounds: Config = Config()
    private_rules: tuple[str, ...] = ()
    """`allow` rules whose names look public, and may lead to a private address."""
    limits: dict[str, int] = {}
    """Amounts that may be above a worker's default."""
    folders: "dict[str, _TrustFile]" = {}
    """The records of the folders below the top."""


class Trust:
    """Trust in the config as it was read once. Accepting it does not accept a later edit."""

    def __init__(self, repository: Checkout, home: Path, source: Source) -> None:
        config = source.config()
        self.source = source
        self.requested = grants(config, repository.root) + [
            f"variables: reads your ${name}" for name in dict.fromkeys(source.local_variables)
        ]
        self._details = dict(_replaced_checks(source))
        """Shown after a line, and no part of its digest, so that it is asked only once."""
        self.requested += (*source.reads, *self._details)
        if config.runner == "local" and user_source().config().runner not in (None, "local"):
            self.requested.append("runner: this machine, instead of your default")
        self._file = home / "trust" / f"{repository.id}.json"
        self._bounds = {
            each.prefix: only_bounds(replace_fields(each, others=()).config())
            for each in (*source.others, source)
        }
        self._network = config.network
        self._limits = {
            key: amount for key in _WITH_DEFAULTS if (amount := getattr(config.limits, key))
        }
        self._damage: list[str] = []
        try:
            top = msgspec.json.decode(self._file.read_bytes(), type=_TrustFile)
        except FileNotFoundError:
            top = _TrustFile()
        except msgspec.DecodeError:
            top = _TrustFile()
            self._damage = ["every bound: the note of what you trusted is damaged"]
        self._records = {"": replace(top, folders={})} | top.folders

    @property
    def _trusted(self) -> _TrustFile:
        return self._record_of(self.source.prefix)

    def _record_of(self, prefix: str) -> _TrustFile:
        return self._records.get(prefix, _TrustFile())

    def pending(self) -> list[str]:
        """A line for each thing that the user has not agreed to yet."""
        digests = {digest for each in self._records.values() for digest in each.digests}
        asked = (line for line in self.requested if _digest(line) not in digests)
        lines = [line + self._details.get(line, "") for line in asked]
        for prefix, bounds in self._bounds.items():
            if (before := self._record_of(prefix).bounds) != Config():
                place = f"in {prefix}" if prefix else "at the top"
                label = "" if prefix == self.source.prefix else f" ({place})"
                lines += (line + label for line in relaxed_bounds(before, bounds))
        return [printable(line).replace("\n", "\\n") for line in self._damage + lines]

    def require(self) -> None:
        if pending := self.pending():
            subject = self.source.name or "the removal of the project's config"
            place = max({self.source.prefix} | (self._bounds.keys() & self._records.keys()))
            raise Untrusted(
                f"{subject} needs your trust:" + "".join(f"\n  {line}" for line in pending),
                hint=f"If you agree, run `hutch trust` in {place or 'the repository'}.",
            )
        self.accept()

    def untrusted_names(self, network: Network | None = None) -> dict[str, str]:
        """The `allow` rules that may not lead to a private address, each with its name.

        They are those of `network`, or by default those of the project's file.
        """
        names = public_looking_names(network or self._network)
        own = user_source().config().network.allow if names else ()
        rules = (rule for each in self._records.values() for rule in each.private_rules)
        trusted = [parse_rule(each) for each in (*rules, *own)]
        return {
            rule: name
            for rule, name in names.items()
            if not any(each.name == name and each.includes(parse_rule(rule)) for each in trusted)
        }

    def untrusted_limits(self) -> dict[str, int]:
        """The project's limits that may not go above a worker's default."""
        own = user_source().config().limits if self._limits else None
        return {
            key: amount
            for key, amount in self._limits.items()
            # The user's own value is an upper limit already.
            if all(amount > each.limits.get(key, 0) for each in self._records.values())
            and not getattr(own, key)
        }

    def accept_limits(self, limits: dict[str, int]) -> None:
        if not self._damage:
            self._save_own(replace(self._trusted, limits=self._trusted.limits | limits))

    def accept(self, private_rules: Iterable[str] = ()) -> None:
        kept = (rule for rule in self._trusted.private_rules if rule in self._network.allow)
        digests = tuple(map(_digest, self.requested))
        limits = {
            key: min(amount, self._limits[key])
            for key, amount in self._trusted.limits.items()
            if key in self._limits
        }
        records = self._records | {
            self.source.prefix: _TrustFile(digests, Config(), (*kept, *private_rules), limits)
        }
        for prefix, bounds in self._bounds.items():
            records[prefix] = replace(records.get(prefix, _TrustFile()), bounds=bounds)
        self._save(records)

    def accept_only(self, lines: Iterable[str]) -> None:
        """Accept these lines of `requested`, and leave the rest pending."""
        if not self._damage:
            digests = (*self._trusted.digests, *map(_digest, lines))
            self._save_own(replace(self._trusted, digests=digests))

    def revoke(self) -> None:
        if not self._damage:
            self._save({key: _TrustFile((), each.bounds) for key, each in self._records.items()})

    def _save_own(self, record: _TrustFile) -> None:
        self._save(self._records | {self.source.prefix: record})

    def _save(self, records: dict[str, _TrustFile]) -> None:
        folders = {key: each for key, each in records.items() if key and each != _TrustFile()}
        records = {"": records[""]} | folders
        if records != self._records or self._damage:
            data = msgspec.json.encode(replace(records[""], folders=folders))
            write_atomically(self._file, data, parents=True, keep_mode=True)
            self._records, self._damage = records, []


def _replaced_checks(source: Source) -> Iterator[tuple[str, str]]:
    """A merge can add a folder's config, whose checks then stand in for those above it."""
    for each in (*source.others, source):
        above = source.checks_above(each.prefix)
        if "checks" in each.settings and above and (old := above.settings["checks"]):
            new = ", ".join(f"`{command}`" for command in each.settings["checks"].values())
            yield (
                f"checks: {each.prefix} does not run those of {above.name}",
                f" ({', '.join(old)}), and runs {new or 'none'}",
            )


def _digest(line: str) -> str:
    return hashlib.sha256(ascii(line).encode()).hexdigest()
