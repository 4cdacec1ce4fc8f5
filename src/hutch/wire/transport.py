"""Frames on a socket. A runner that has only pipes gives its program one end of a socket pair."""

import socket
import threading
from collections.abc import Iterator
from contextlib import suppress

from hutch.wire.frames import HEADER, LARGEST_FRAME, Kind


def frame(number: int, kind: Kind, payload: bytes = b"", stream: int = 0) -> bytes:
    return HEADER.pack(len(payload), number, kind, stream) + payload


class Transport:
    def __init__(self, stream: socket.socket) -> None:
        self._socket = stream
        self._writing = threading.Lock()

    def write(self, number: int, kind: Kind, payload: bytes = b"", stream: int = 0) -> None:
        self.write_packed(frame(number, kind, payload, stream))

    def write_packed(self, frames: bytes) -> None:
        """A failure ends the stream, and the reading side reports it to every call."""
        try:
            with self._writing:
                self._socket.sendall(frames)
        except OSError:
            self.shutdown()

    def frames(self) -> Iterator[tuple[int, Kind, int, bytes]]:
        """Call number, kind, stream and payload, until the stream ends or makes no sense."""
        with suppress(OSError, ValueError), self._socket.makefile("rb") as source:
            while len(header := source.read(HEADER.size)) == HEADER.size:
                length, number, code, stream = HEADER.unpack(header)
                kind = Kind(code)
                if length > LARGEST_FRAME or len(payload := source.read(length)) < length:
                    return
                yield number, kind, stream, payload

    def shutdown(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.shutdown()
        with self._writing:
            self._socket.close()
