"""The framing of PostgreSQL's wire protocol, version 3."""

import socket
from collections.abc import Callable, Container

VERSION = 3 << 16
CANCEL_REQUEST, SSL_REQUEST, GSSENC_REQUEST = 80877102, 80877103, 80877104

MAX_MESSAGE = 16 << 20
_HEAD_SIZE = 64 << 10
_MAX_LOGIN_MESSAGE = 10_000


class Malformed(ConnectionError):
    pass


def message(kind: bytes, body: bytes) -> bytes:
    """A connection's first message has no `kind`."""
    return kind + (len(body) + 4).to_bytes(4) + body


def strings(*values: str) -> bytes:
    return b"".join(each.encode(errors="replace") + b"\0" for each in values)


def error(code: str, text: str, severity: str = "ERROR") -> bytes:
    text = text.replace("\0", "")
    return message(b"E", strings(f"S{severity}", f"V{severity}", f"C{code}", f"M{text}", ""))


def read_body(stream: socket.socket) -> bytes:
    """Read a length and the body that follows it, and nothing more."""
    size = int.from_bytes(read_exactly(stream, 4)) - 4
    if not 0 <= size <= _MAX_LOGIN_MESSAGE:
        raise Malformed("a message has an impossible length")
    return read_exactly(stream, size)


def read_exactly(stream: socket.socket, count: int) -> bytes:
    data = b""
    while len(data) < count:
        if not (more := stream.recv(count - len(data))):
            raise ConnectionError("the connection was closed")
        data += more
    return data


class Filter:
    """Passes whole messages of the given kinds to `rewrite`, and streams the others unchanged.

    Of a message that is too large to hold, `oversized` gets the start. It returns what to send
    first, and whether the message follows or is dropped.
    """

    def __init__(
        self,
        kinds: Container[int],
        rewrite: Callable[[bytes, bytes], bytes],
        oversized: Callable[[bytes, bytes], tuple[bytes, bool]] = lambda kind, head: (b"", True),
    ) -> None:
        self._kinds = kinds
        self._rewrite = rewrite
        self._oversized = oversized
        self._is_kept = True
        self._buffer = bytearray()
        self._left_to_stream = 0

    def __call__(self, data: bytes) -> bytes:
        buffer, out = self._buffer, bytearray()
        buffer += data
        while buffer:
            if self._left_to_stream:
                count = min(self._left_to_stream, len(buffer))
                if self._is_kept:
                    out += buffer[:count]
                self._left_to_stream -= count
                del buffer[:count]
                continue
            if len(buffer) < 5:
                break
            end = 1 + int.from_bytes(buffer[1:5], signed=True)
            if end < 5:
                raise Malformed("a message has an impossible length")
            if buffer[0] not in self._kinds:
                self._left_to_stream, self._is_kept = end, True
            elif end > MAX_MESSAGE and len(buffer) >= _HEAD_SIZE:
                first, self._is_kept = self._oversized(
                    bytes(buffer[:1]), bytes(buffer[5:_HEAD_SIZE])
                )
                out += first
                self._left_to_stream = end
            elif end <= len(buffer):
                out += self._rewrite(bytes(buffer[:1]), bytes(buffer[5:end]))
                del buffer[:end]
            else:
                break
        return bytes(out)
