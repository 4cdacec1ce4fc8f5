"""Detecting a connection's protocol and TLS server name from its first bytes."""

import re
from enum import Enum, auto

PEEK_SIZE = 32 << 10

_HANDSHAKE, _CLIENT_HELLO, _SERVER_NAME = 0x16, 1, 0
# Looser than the standard, since servers are.
_REQUEST_LINE = re.compile(rb"\sHTTP/", re.IGNORECASE)
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1f\x7f-\xff]")


class WireProtocol(Enum):
    TLS = auto()
    HTTP = auto()
    HTTP2 = auto()
    """Without TLS (h2c), as gRPC servers use in development."""
    OTHER = auto()
    UNDECIDED = auto()
    """A line of text that has not ended."""


def classify(data: bytes) -> WireProtocol:
    if data[:1] == bytes([_HANDSHAKE]) and data[1:2] in (b"", b"\x03"):
        return WireProtocol.TLS
    if data.startswith(b"PRI * HTTP/2"):
        return WireProtocol.HTTP2
    line, ended, _ = data.lstrip().partition(b"\n")
    if _REQUEST_LINE.search(line):
        return WireProtocol.HTTP
    first_word = (line.split(maxsplit=1) or [b""])[0]
    return WireProtocol.OTHER if ended or _BINARY.search(first_word) else WireProtocol.UNDECIDED


class Incomplete(Exception):
    """More bytes are needed."""


def server_name(data: bytes) -> str | None:
    """The name in a TLS ClientHello, if it has one. Raises Incomplete, or ValueError."""
    hello = _Reader(_client_hello(data))
    hello.take(2 + 32)  # The version and the random bytes.
    for size_of_length in (1, 2, 1):  # The session, the ciphers and the compression methods.
        hello.vector(size_of_length)
    extensions = hello.vector(2) if hello.rest else _Reader(b"")
    names = []
    while extensions.rest:
        kind, extension = extensions.number(2), extensions.vector(2)
        if kind == _SERVER_NAME:
            listed = extension.vector(2)
            while listed.rest:
                listed.take(1)
                names.append(listed.vector(2).rest.decode("ascii"))
    if len(names) > 1:
        raise ValueError("several names")
    return names[0] if names else None


def _client_hello(data: bytes) -> bytes:
    """The message may be split across any number of records."""
    message, at = b"", 0
    while len(message) < 4 or len(message) < 4 + int.from_bytes(message[1:4]):
        header = data[at : at + 5]
        if header[:1] not in (b"", bytes([_HANDSHAKE])):
            raise ValueError("not a handshake")
        end = at + 5 + int.from_bytes(header[3:])
        if len(header) < 5 or end > len(data):
            raise Incomplete
        message, at = message + data[at + 5 : end], end
    if message[0] != _CLIENT_HELLO:
        raise ValueError("not a ClientHello")
    return message[4 : 4 + int.from_bytes(message[1:4])]


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.rest = data

    def take(self, count: int) -> bytes:
        if count > len(self.rest):
            raise ValueError("a field is cut short")
        taken, self.rest = self.rest[:count], self.rest[count:]
        return taken

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size))

    def vector(self, size_of_length: int) -> "_Reader":
        return _Reader(self.take(self.number(size_of_length)))
