"""The client side of an HTTP proxy's CONNECT method."""

import base64
import socket
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import urlsplit

from hutch.core.network.addresses import endpoint
from hutch.util.relay import set_nodelay

CONNECT_SECONDS = 30

_MAX_HEAD_BYTES = 16384


@dataclass(frozen=True)
class Proxy:
    host: str
    port: int
    authorization: bytes | None = field(repr=False)
    """The value of the Proxy-Authorization header."""

    @classmethod
    def from_url(cls, url: str, login: str | None) -> Self:
        """`login` is `user:password`. One in the URL is ignored."""
        parts = urlsplit(url)
        authorization = b"Basic " + base64.b64encode(login.encode()) if login else None
        return cls(parts.hostname or "", parts.port or 80, authorization)

    def connect(self) -> socket.socket:
        """Connect to the proxy itself."""
        stream = socket.create_connection((self.host, self.port), CONNECT_SECONDS)
        stream.settimeout(None)
        return set_nodelay(stream)

    def open_tunnel(self, stream: socket.socket, host: str, port: int) -> None:
        """Turn a connection to the proxy into one to `host`. Raises OSError."""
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
            raise ConnectionError(f"the proxy answered {answer}")
        stream.settimeout(None)
