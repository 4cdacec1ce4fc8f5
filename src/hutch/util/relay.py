"""Moving bytes between sockets, in flat memory."""

import fcntl
import os
import select
import socket
import struct
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress

PIECE = 64 << 10
_PIPE = 1 << 20


class _WriteFailed(ConnectionError):
    pass


def splice(one: socket.socket, other: socket.socket) -> None:
    """Join two sockets until both directions have ended."""
    if _is_tls(one) or _is_tls(other):
        relay(one, other, bytes, bytes)  # Two threads cannot share a TLS connection.
        return
    forth = threading.Thread(target=_pump, args=(one, other), name="pump", daemon=True)
    forth.start()
    _pump(other, one)
    forth.join()


def relay(
    one: socket.socket,
    other: socket.socket,
    forth: Callable[[bytes], bytes],
    back: Callable[[bytes], bytes],
) -> None:
    """Join two sockets in this thread, through a filter each way, until one of them ends."""
    directions = (_Direction(one, other, forth), _Direction(other, one, back))
    one.setblocking(False)
    other.setblocking(False)
    with suppress(EOFError):
        while True:
            awaited = [each.advance() for each in directions]
            if all(awaited):
                events: Counter[int] = Counter()
                for number, event in filter(None, awaited):
                    events[number] |= event
                poll = select.poll()
                for number, event in events.items():
                    poll.register(number, event)
                poll.poll()


class _Direction:
    def __init__(
        self, source: socket.socket, sink: socket.socket, change: Callable[[bytes], bytes]
    ) -> None:
        self._source, self._sink, self._change = source, sink, change
        self._unsent = memoryview(b"")

    def advance(self) -> tuple[int, int] | None:
        """Read or write once. If that would block, returns what to poll for."""
        import ssl

        stream = self._sink if self._unsent else self._source
        try:
            if self._unsent:
                self._unsent = self._unsent[stream.send(self._unsent) :]
            elif data := stream.recv(PIECE):
                self._unsent = memoryview(self._change(data))
            else:
                raise EOFError
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            return stream.fileno(), select.POLLOUT if self._unsent else select.POLLIN
        return None


def copy(source: socket.socket, sink: socket.socket, count: int = sys.maxsize) -> int:
    """Pass on up to `count` bytes. Returns how many were missing when the source ended."""
    while count and (data := source.recv(min(count, PIECE))):
        try:
            sink.sendall(data)
        except OSError as error:
            raise _WriteFailed from error
        count -= len(data)
        if len(data) == PIECE and count > PIECE and not (_is_tls(source) or _is_tls(sink)):
            return _copy_in_kernel(source, sink, count)
    return count


def readable(sockets: Iterable[socket.socket], seconds: float | None) -> list[socket.socket]:
    """Those with data or an end to read, after waiting for at most so long."""
    by_number = {each.fileno(): each for each in sockets}
    poll = select.poll()
    for number in by_number:
        poll.register(number, select.POLLIN)
    return [by_number[n] for n, _ in poll.poll(None if seconds is None else seconds * 1000)]


def reset_on_close(stream: socket.socket) -> None:
    """So that the peer sees a failure, and not an orderly end."""
    with suppress(OSError):
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def without_delay(stream: socket.socket) -> socket.socket:
    """The sender has gathered its bytes already."""
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return stream


def _pump(source: socket.socket, sink: socket.socket) -> None:
    try:
        copy(source, sink)
        ending = socket.SHUT_WR
    except _WriteFailed:
        return  # The other direction may still have an answer to deliver.
    except OSError:
        reset_on_close(sink)
        ending = socket.SHUT_RD  # Wakes the other direction, and tells the peer nothing yet.
    with suppress(OSError):
        sink.shutdown(ending)


def _copy_in_kernel(source: socket.socket, sink: socket.socket, count: int) -> int:
    out, into = os.pipe()
    try:
        with suppress(OSError):  # Each user has a quota of pipe memory.
            fcntl.fcntl(into, fcntl.F_SETPIPE_SZ, _PIPE)
        while count and (held := os.splice(source.fileno(), into, min(count, _PIPE))):
            count -= held
            try:
                while held:
                    held -= os.splice(out, sink.fileno(), held)
            except OSError as error:
                raise _WriteFailed from error
        return count
    finally:
        os.close(out)
        os.close(into)


def _is_tls(stream: socket.socket) -> bool:
    return type(stream) is not socket.socket
