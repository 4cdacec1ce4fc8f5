"""One peer in one HTTP/1 exchange. h11 parses heads and chunked bodies; others bypass it."""

import socket
from collections.abc import Iterable, Iterator
from typing import Any

import h11

from hutch.util.relay import BUFFER_SIZE, copy

Headers = list[tuple[bytes, bytes]]

_MAX_HEAD_BYTES = 128 << 10


def header(headers: Iterable[tuple[bytes, bytes]], name: bytes) -> bytes:
    return b", ".join(value for key, value in headers if key.lower() == name)


def without(headers: Headers, *names: bytes) -> Headers:
    return [(key, value) for key, value in headers if key.lower() not in names]


class Peer:
    def __init__(self, stream: socket.socket, role: Any, unread: bytes = b"") -> None:
        self.stream = stream
        self._parser = h11.Connection(role, _MAX_HEAD_BYTES)
        self._bypassed = 0
        if unread:
            self._parser.receive_data(unread)

    @property
    def unread(self) -> bytes:
        """What has arrived beyond this exchange."""
        return self._parser.trailing_data[0][self._bypassed :]

    def receive(self) -> Any:
        while (event := self._parser.next_event()) is h11.NEED_DATA:
            self._parser.receive_data(self.stream.recv(BUFFER_SIZE))
        return event

    def encode(self, event: Any) -> bytes:
        return self._parser.send(event) or b""

    def send(self, *events: Any) -> None:
        self.stream.sendall(b"".join(map(self.encode, events)))

    def body(self) -> Iterator[bytes]:
        while isinstance(event := self.receive(), h11.Data):
            yield bytes(event.data)

    def forward_body(self, other: "Peer", head: bytes, length: int | None) -> None:
        """Send `head`, then this peer's body: `length` bytes, or with None as h11 frames it."""
        if length is None:
            other.stream.sendall(head)
            for chunk in self.body():
                other.send(h11.Data(chunk))
            other.send(h11.EndOfMessage())
            return
        early = self.unread[:length]
        self._bypassed = len(early)
        other.stream.sendall(head + early)
        if copy(self.stream, other.stream, length - len(early)):
            raise ConnectionError("the body was cut short")
