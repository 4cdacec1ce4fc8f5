"""Copying bytes between sockets in constant memory, with splice(2) where the system has it."""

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

BUFFER_SIZE = 64 << 10

_CHUNK_SIZE = 256 << 10
_PIPE_SIZE = 1 << 20
_STALL_SECONDS = 1


class _WriteFailed(ConnectionError):
    pass


def relay(one: socket.socket, other: socket.socket) -> None:
    """Copy in both directions until both have ended. The caller then closes the sockets.

    A half-close is passed on. So is a reset, once the sockets are closed.
    """
    if _is_tls(one) or _is_tls(other):
        relay_filtered(one, other, bytes, bytes)  # Two threads cannot share a TLS connection.
        return
    for each in (one, other):
        if each.gettimeout() is not None:  # A timeout makes splice(2) fail with EAGAIN.
            each.settimeout(None)
    one_ended = threading.Event()
    forward = threading.Thread(
        target=_copy_direction, args=(one, other, one_ended), name="relay", daemon=True
    )
    forward.start()
    _copy_direction(other, one, one_ended)
    forward.join()


def relay_filtered(
    one: socket.socket,
    other: socket.socket,
    forward: Callable[[bytes], bytes],
    backward: Callable[[bytes], bytes],
) -> None:
    """Copy in both directions in this thread, through a filter each way, until either ends."""
    directions = (_FilteredCopy(one, other, forward), _FilteredCopy(other, one, backward))
    one.setblocking(False)
    other.setblocking(False)
    with suppress(EOFError):
        while True:
            blocked_on = [each.advance() for each in directions]
            if all(blocked_on):
                events: Counter[int] = Counter()
                for descriptor, event in filter(None, blocked_on):
                    events[descriptor] |= event
                poll = select.poll()
                for descriptor, event in events.items():
                    poll.register(descriptor, event)
                poll.poll()


class _FilteredCopy:
    def __init__(
        self, source: socket.socket, sink: socket.socket, transform: Callable[[bytes], bytes]
    ) -> None:
        self._source, self._sink, self._transform = source, sink, transform
        self._unsent = memoryview(b"")

    def advance(self) -> tuple[int, int] | None:
        """Read or write once. If that would block, returns what to poll for."""
        import ssl  # Slow to import, and most programs that import this module never need it.

        stream = self._sink if self._unsent else self._source
        try:
            if self._unsent:
                self._unsent = self._unsent[stream.send(self._unsent) :]
            elif data := stream.recv(BUFFER_SIZE):
                self._unsent = memoryview(self._transform(data))
            else:
                raise EOFError
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            return stream.fileno(), select.POLLOUT if self._unsent else select.POLLIN
        return None


def copy(source: socket.socket, sink: socket.socket, count: int = sys.maxsize) -> int:
    """Copy up to `count` bytes one way. Returns how many were missing when the source ended."""
    can_splice = hasattr(os, "splice") and not (_is_tls(source) or _is_tls(sink))
    while count and (data := source.recv(min(count, BUFFER_SIZE))):
        try:
            sink.sendall(data)
        except OSError as error:
            raise _WriteFailed from error
        count -= len(data)
        # A user's pipes share a memory quota, so only a bulk transfer gets one.
        if can_splice and len(data) == BUFFER_SIZE and count > BUFFER_SIZE:
            return _splice(source, sink, count)
    return count


def copy_to_socket(chunks: Iterable[bytes], sink: socket.socket) -> None:
    """Send every chunk, then half-close. For a source that is not a socket."""
    for chunk in chunks:
        sink.sendall(chunk)
    with suppress(OSError):  # The peer has closed already.
        sink.shutdown(socket.SHUT_WR)


def copy_from_socket(source: socket.socket, write: Callable[[bytes], object]) -> None:
    """Call `write` with all that arrives, up to the end. For a sink that is not a socket."""
    while data := source.recv(_CHUNK_SIZE):
        write(data)


def readable(sockets: Iterable[socket.socket], seconds: float | None) -> list[socket.socket]:
    """The sockets that have data or have ended, after waiting at most `seconds` for one."""
    by_descriptor = {each.fileno(): each for each in sockets}
    poll = select.poll()
    for descriptor in by_descriptor:
        poll.register(descriptor, select.POLLIN)
    return [by_descriptor[n] for n, _ in poll.poll(None if seconds is None else seconds * 1000)]


def reset_on_close(stream: socket.socket) -> None:
    """Make `close` send a reset, so that the peer sees a failure and not an orderly end."""
    with suppress(OSError):
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def set_nodelay(stream: socket.socket) -> socket.socket:
    """Turn off Nagle's algorithm: the original sender has batched its bytes already."""
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return stream


def _copy_direction(source: socket.socket, sink: socket.socket, one_ended: threading.Event) -> None:
    try:
        copy(source, sink)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
    except _WriteFailed:
        _await_other_direction(source, one_ended)
    except OSError:
        reset_on_close(sink)
        with suppress(OSError):  # Wakes the other direction, and tells the peer nothing yet.
            sink.shutdown(socket.SHUT_RD)
    finally:
        one_ended.set()


def _await_other_direction(source: socket.socket, ended: threading.Event) -> None:
    """The sink takes no more, but its last bytes may still be on their way to `source`.

    A peer that is blocked in a write would never read them, so what it sends is discarded.
    """
    ended.wait(_STALL_SECONDS)
    with suppress(OSError):
        while not ended.is_set():
            if readable([source], _STALL_SECONDS) and not source.recv(BUFFER_SIZE):
                return


def _splice(source: socket.socket, sink: socket.socket, count: int) -> int:
    read_end, write_end = os.pipe()
    try:
        with suppress(OSError):  # The quota is used up.
            fcntl.fcntl(write_end, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
        while count and (buffered := os.splice(source.fileno(), write_end, min(count, _PIPE_SIZE))):
            count -= buffered
            try:
                while buffered:
                    buffered -= os.splice(read_end, sink.fileno(), buffered)
            except OSError as error:
                raise _WriteFailed from error
        return count
    finally:
        os.close(read_end)
        os.close(write_end)


def _is_tls(stream: socket.socket) -> bool:
    return type(stream) is not socket.socket
