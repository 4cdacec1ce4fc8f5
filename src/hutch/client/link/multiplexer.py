"""Many clients on one stream. Frames pass unread; only their call numbers are changed."""

import itertools
import socket
import threading
import time
from queue import SimpleQueue

from hutch.util.threads import start_thread
from hutch.wire.frames import LARGEST_FRAME, Kind
from hutch.wire.transport import Transport

_MAX_BACKLOG_BYTES = 4 * LARGEST_FRAME


class _Client:
    """One client. It has a queue, so that one who stops reading holds up nobody else."""

    def __init__(self, stream: socket.socket, background: bool) -> None:
        self.transport = Transport(stream)
        self.background = background
        self.calls: dict[int, int] = {}
        self._queue: SimpleQueue[tuple[int, Kind, bytes, int] | None] = SimpleQueue()
        self._queued = self._sent = 0
        start_thread(self._write)

    def send(self, number: int, kind: Kind, payload: bytes, stream: int) -> None:
        if self._queued - self._sent > _MAX_BACKLOG_BYTES:  # The worker ignores flow control.
            self.transport.shutdown()
            return
        self._queued += len(payload) + 100
        self._queue.put((number, kind, payload, stream))

    def close(self) -> None:
        self._queue.put(None)

    def _write(self) -> None:
        while frame := self._queue.get():
            self.transport.write(*frame)
            self._sent += len(frame[2]) + 100
        self.transport.shutdown()


class Multiplexer:
    def __init__(self, stream: socket.socket) -> None:
        self.last_received = time.monotonic()
        self.ended = threading.Event()
        self._worker = Transport(stream)
        self._routes: dict[int, tuple[_Client, int]] = {}
        self._clients: set[_Client] = set()
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        start_thread(self._forward_replies)

    def add_client(self, stream: socket.socket, *, background: bool = False) -> None:
        """Make `stream` behave as a stream to the worker.

        The calls of a `background` client stay open for good, and do not count as pending.
        """
        client = _Client(stream, background)
        with self._lock:
            self._clients.add(client)
            if self.ended.is_set():
                client.close()
        start_thread(self._forward_calls, client)

    def new_stream(self, *, background: bool = False) -> socket.socket:
        ours, theirs = socket.socketpair()
        self.add_client(theirs, background=background)
        return ours

    def has_pending_calls(self) -> bool:
        """Whether a client is waiting for a reply."""
        with self._lock:
            return any(client.calls and not client.background for client in self._clients)

    def close(self) -> None:
        self._worker.shutdown()

    def _forward_calls(self, client: _Client) -> None:
        for number, kind, stream, payload in client.transport.frames():
            if kind is Kind.CALL:
                with self._lock:
                    client.calls[number] = next(self._numbers)
                    self._routes[client.calls[number]] = client, number
            if shared := client.calls.get(number):
                self._worker.write(shared, kind, payload, stream)
        with self._lock:
            self._clients.discard(client)
            abandoned = [
                shared for shared in client.calls.values() if self._routes.pop(shared, None)
            ]
        client.close()
        client.transport.close()
        for shared in abandoned:
            self._worker.write(shared, Kind.CANCEL)

    def _forward_replies(self) -> None:
        for shared, kind, stream, payload in self._worker.frames():
            self.last_received = time.monotonic()
            with self._lock:
                if not (route := self._routes.get(shared)):
                    continue
                client, number = route
                if kind in (Kind.REPLY, Kind.FAILURE):
                    del self._routes[shared], client.calls[number]
            client.send(number, kind, payload, stream)
        self._worker.close()
        with self._lock:
            self.ended.set()
            for client in self._clients:
                client.close()
