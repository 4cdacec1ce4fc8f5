"""Lending a model's endpoint to an agent inside, without its key."""

from collections.abc import Callable
from typing import Self
from urllib.parse import urlsplit

from hutch.core.network import paths
from hutch.core.network.addresses import MACHINE, canonical_host, endpoint, is_loopback
from hutch.core.network.placeholders import placeholder_for
from hutch.errors import InvalidInput


class Loan:
    """While it lasts, what lies under the URL can be reached in any network mode."""

    def __init__(
        self, base_url: str, key: str | None, on_close: Callable[["Loan"], object]
    ) -> None:
        try:
            url = urlsplit(base_url)
            host, port = canonical_host(url.hostname or ""), url.port
            if not host or url.scheme not in ("http", "https"):
                raise ValueError
        except ValueError:
            raise InvalidInput(
                f"{base_url!r} is not a model's URL", hint="Write it like https://host/v1."
            ) from None
        self.key = key
        self.placeholder = placeholder_for("MODEL_KEY")
        self.has_called_tools = False
        self.was_blocked: bool | None = None
        """At the agent's latest turn, if it has had one."""
        self.uses_tls = url.scheme == "https"
        self.host = host
        self.port = port or (443 if self.uses_tls else 80)
        self.authority = url.netloc.rpartition("@")[2]
        self.host_inside = MACHINE if is_loopback(host) or ":" in host else host
        inside = self.authority if self.host_inside == host else endpoint(MACHINE, self.port)
        self.url = url._replace(netloc=inside).geturl()
        self._folder = url.path.rstrip("/")
        self._on_close = on_close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._on_close(self)

    def holds(self, path: str) -> bool:
        return paths.is_clear(path) and paths.surely_matches(f"{self._folder}/*", f"{path}/")
