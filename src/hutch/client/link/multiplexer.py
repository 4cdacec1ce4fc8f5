"""Many clients on one stream. Frames pass unread; only their call numbers are changed."""

import itertools
import socket
import threading
import time
from queue import SimpleQueue

from hutch.util.threads import in_thread
from hutch.wire.frames import LARGEST_FRAME, Kind
from hutch.wire.transport import Transport

_LARGEST_BACKLOG = 4 * LARGEST_FRAME


class _Line:
    """One client. It has a queue, so that one who stops reading holds up nobody else."""

    def __init__(self, stream: socket.socket, patient: bool) -> None:
        self.transport = Transport(stream)
        self.patient = patient
        self.calls: dict[int, int] = {}
        self._queue: SimpleQueue[tuple[int, Kind, bytes, int] | None] = SimpleQueue()
        self._queued = self._sent = 0
        in_thread(self._write)

    def send(self, number: int, kind: Kind, payload: bytes, stream: int) -> None:
        if self._queued - self._sent > _LARGEST_BACKLOG:  # The worker ignores flow control.
            self.transport.shut()
            return
        self._queued += len(payload) + 100
        self._queue.put((number, kind, payload, stream))

    def hang_up(self) -> None:
        self._queue.put(None)

    def _write(self) -> None:
        while frame := self._queue.get():
            self.transport.write(*frame)
            self._sent += len(frame[2]) + 100
        self.transport.shut()


class Multiplexer:
    def __init__(self, stream: socket.socket) -> None:
        self.heard = time.monotonic()
        self.ended = threading.Event()
        self._trunk = Transport(stream)
        self._routes: dict[int, tuple[_Line, int]] = {}
        self._lines: set[_Line] = set()
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        in_thread(self._pass_answers)

    def join(self, stream: socket.socket, *, patient: bool = False) -> None:
        """Make `stream` behave as a stream to the worker. A `patient` one expects no answers."""
        line = _Line(stream, patient)
        with self._lock:
            self._lines.add(line)
            if self.ended.is_set():
                line.hang_up()
        in_thread(self._pass_calls, line)

    def new_line(self, *, patient: bool = False) -> socket.socket:
        ours, theirs = socket.socketpair()
        self.join(theirs, patient=patient)
        return ours

    def is_awaited(self) -> bool:
        """Whether somebody waits for the worker to answer."""
        with self._lock:
            return any(line.calls and not line.patient for line in self._lines)

    def close(self) -> None:
        self._trunk.shut()

    def _pass_calls(self, line: _Line) -> None:
        for number, kind, stream, payload in line.transport.frames():
            if kind is Kind.CALL:
                with self._lock:
                    line.calls[number] = next(self._numbers)
                    self._routes[line.calls[number]] = line, number
            if shared := line.calls.get(number):
                self._trunk.write(shared, kind, payload, stream)
        with self._lock:
            self._lines.discard(line)
            abandoned = [shared for shared in line.calls.values() if self._routes.pop(shared, None)]
        line.hang_up()
        line.transport.close()
        for shared in abandoned:
            self._trunk.write(shared, Kind.CANCEL)

    def _pass_answers(self) -> None:
        for shared, kind, stream, payload in self._trunk.frames():
            self.heard = time.monotonic()
            with self._lock:
                if not (route := self._routes.get(shared)):
                    continue
                line, number = route
                if kind in (Kind.REPLY, Kind.FAILURE):
                    del self._routes[shared], line.calls[number]
            line.send(number, kind, payload, stream)
        self._trunk.close()
        with self._lock:
            self.ended.set()
            for line in self._lines:
                line.hang_up()
