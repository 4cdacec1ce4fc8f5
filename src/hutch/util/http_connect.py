"""Connecting through an upstream proxy: HTTP, HTTP over TLS, or SOCKS5."""

import base64
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from hutch.core.network.addresses import Address, endpoint
from hutch.core.network.proxies import UNUSABLE
from hutch.util.relay import relay, set_nodelay
from hutch.util.threads import start_thread

if TYPE_CHECKING:
    import ssl  # Slow to import.

CONNECT_SECONDS = 30

_MAX_HEAD_BYTES = 16384


class UnusableProxy(ConnectionError):
    """The user's setting names no proxy that Hutch can use."""


class UnreachableProxy(ConnectionError):
    def __init__(self, url: str, error: OSError) -> None:
        reason = getattr(error, "verify_message", None) or error.strerror or str(error)
        super().__init__(f"the proxy {url} cannot be reached: {reason}")


@dataclass(frozen=True)
class Proxy:
    url: str
    """Without the login, so that errors can show it."""
    login: str | None = field(repr=False)
    """`user:password`."""
    tls_context: Callable[[], "ssl.SSLContext"]
    """For a proxy that is reached over TLS."""

    @property
    def speaks_http(self) -> bool:
        """Whether it takes plain HTTP requests with absolute URLs, and needs no tunnel for them."""
        return self.url.startswith("http")

    @property
    def authorization(self) -> bytes | None:
        """The value of the Proxy-Authorization header."""
        return b"Basic " + base64.b64encode(self.login.encode()) if self.login else None

    def connect(self) -> socket.socket:
        """Connect to a proxy that speaks HTTP. Raises OSError."""
        try:
            return self._connect()
        except OSError as error:
            raise UnreachableProxy(self.url, error) from None

    def _connect(self) -> socket.socket:
        parts = urlsplit(self.url)
        stream = socket.create_connection((parts.hostname, parts.port or 80), CONNECT_SECONDS)
        set_nodelay(stream)
        if parts.scheme == "https":
            return _decrypted(
                self.tls_context().wrap_socket(stream, server_hostname=parts.hostname)
            )
        stream.settimeout(None)
        return stream

    def tunnel(self, host: str, port: int, addresses: Sequence[Address]) -> socket.socket:
        """Connect to `host`, which is known to have these `addresses`, if any. Raises OSError."""
        if self.url.startswith(UNUSABLE):
            raise UnusableProxy(f"the proxy cannot be used: {self.url.removeprefix(UNUSABLE)}")
        if not self.speaks_http:
            # With socks5h the user has asked that the proxy resolves names.
            targets = list(map(str, addresses)) if self.url.startswith("socks5:") else []
            for target in targets[:-1]:
                with suppress(OSError):
                    return self._socks_tunnel(target, port)
            return self._socks_tunnel(targets[-1] if targets else host, port)
        stream = self.connect()
        try:
            self._request_tunnel(stream, host, port)
        except OSError:
            stream.close()
            raise
        return stream

    def _socks_tunnel(self, host: str, port: int) -> socket.socket:
        from python_socks import ProxyConnectionError, ProxyError, ProxyType, sync  # Seldom needed.

        parts = urlsplit(self.url)
        user, _, password = (self.login or "").partition(":")
        proxy = sync.Proxy(
            ProxyType.SOCKS5, parts.hostname or "", parts.port or 0, user, password, rdns=True
        )
        try:
            stream = proxy.connect(host, port, CONNECT_SECONDS)
        except ProxyConnectionError as error:
            cause = error.__cause__ or error.__context__
            raise UnreachableProxy(
                self.url, cause if isinstance(cause, OSError) else error
            ) from None
        except (ProxyError, OSError) as error:
            raise ConnectionError(f"the proxy {self.url} failed: {error}") from None
        stream.settimeout(None)
        return set_nodelay(stream)

    def _request_tunnel(self, stream: socket.socket, host: str, port: int) -> None:
        target = endpoint(host, port).encode()
        login = b"Proxy-Authorization: %s\r\n" % self.authorization if self.authorization else b""
        stream.settimeout(CONNECT_SECONDS)
        stream.sendall(b"CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n" % (target, target, login))
        head = b""
        # A byte at a time: what follows the head belongs to the tunnel.
        while (
            not head.endswith(b"\r\n\r\n")
            and len(head) < _MAX_HEAD_BYTES
            and (byte := stream.recv(1))
        ):
            head += byte
        status = head.partition(b"\r\n")[0].partition(b" ")[2]
        if not status.startswith(b"2"):
            answer = status[:80].decode("latin-1") or "nothing"
            raise ConnectionError(f"the proxy {self.url} answered {answer}")
        stream.settimeout(None)


def _decrypted(secured: socket.socket) -> socket.socket:
    """A plain socket that leads into a TLS connection, since `ssl` cannot nest one in another."""
    near, far = socket.socketpair()

    def pump() -> None:
        with far, secured, suppress(OSError):
            relay(far, secured)

    start_thread(pump, name="proxy-tls")
    return near
