"""Frames on a socket. A runner that has only pipes gives its program one end of a socket pair."""

import socket
import threading
from collections.abc import Iterator
from contextlib import suppress

from hutch.util.threads import run_in_pool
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

    def write_nowait(self, frames: bytes) -> bool:
        """As `write_packed`, but it never waits. False if the stream is busy: nothing is sent."""
        # With a timeout, as `socket.setdefaulttimeout` gives, `send` waits despite the flag.
        if self._socket.gettimeout() or not self._writing.acquire(blocking=False):
            return False
        try:
            sent = self._socket.send(frames, socket.MSG_DONTWAIT)
            if sent < len(frames):
                # The thread inherits the lock, so that no other frame gets in between.
                run_in_pool(lambda: self._write_rest(memoryview(frames)[sent:]))
                return True
        except BlockingIOError:
            self._writing.release()
            return False
        except BaseException as error:
            self.shutdown()  # A part of a frame may have been sent.
            self._writing.release()
            if not isinstance(error, OSError):
                raise
            return True
        self._writing.release()
        return True

    def _write_rest(self, rest: memoryview) -> None:
        try:
            self._socket.sendall(rest)
        except OSError:
            self.shutdown()
        finally:
            self._writing.release()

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
