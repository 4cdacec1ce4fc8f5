"""Temporary access to a model's endpoint for an agent inside, which never sees the key."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from hutch.core.network import paths
from hutch.core.network.addresses import MACHINE, canonical_host, endpoint, is_loopback
from hutch.core.network.placeholders import placeholder_for
from hutch.errors import InvalidInput


class ModelCredential:
    """While it is active, the paths under its URL can be reached in any network mode."""

    def __init__(self, base_url: str, key: str | None) -> None:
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
        self.before_call: Callable[[bytes], bytes] = lambda body: body
        """Gives the body to send for a model call. It may block, or raise `Refused`."""
        self.has_called_tools = False
        self.was_blocked: bool | None = None
        """Whether the environment was blocked at the agent's latest turn. None before the first."""
        self.uses_tls = url.scheme == "https"
        self.host = host
        self.port = port or (443 if self.uses_tls else 80)
        self.authority = url.netloc.rpartition("@")[2]
        self.host_inside = MACHINE if is_loopback(host) or ":" in host else host
        inside = self.authority if self.host_inside == host else endpoint(MACHINE, self.port)
        self.url = url._replace(netloc=inside).geturl()
        """The URL to use inside the environment."""
        self._base_path = url.path.rstrip("/")

    def covers(self, path: str) -> bool:
        pattern = f"{self._base_path}/*"
        return paths.is_unambiguous(path) and paths.matches_strictly(pattern, f"{path}/")


class ModelCredentials:
    def __init__(self, on_grant: Callable[[], None]) -> None:
        self.active: list[ModelCredential] = []
        """Newest first. The list is replaced and never changed, so reading it needs no lock."""
        self._on_grant = on_grant
        self._lock = threading.Lock()

    @contextmanager
    def grant(self, base_url: str, key: str | None) -> Iterator[ModelCredential]:
        credential = ModelCredential(base_url, key)
        with self._lock:
            self.active = [credential, *self.active]
        try:
            self._on_grant()
            yield credential
        finally:
            with self._lock:
                self.active = [each for each in self.active if each is not credential]

    def for_endpoint(self, host: str, port: int) -> list[ModelCredential]:
        """`host` is the name that is used inside."""
        return [each for each in self.active if (each.host_inside, each.port) == (host, port)]
