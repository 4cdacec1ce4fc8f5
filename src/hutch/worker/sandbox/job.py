"""A command from its start to its end."""

import os
import select
import signal
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress

from hutch.core.records import EndedBy
from hutch.core.streams import Stream
from hutch.util.threads import run_in_pool
from hutch.wire.messages.commands import WindowSize
from hutch.worker.sandbox.runtime import StartedProcess, resize
from hutch.worker.system import linux

Sink = Callable[[Stream, bytes], object]

_GRACE_SECONDS = 5.0
_READ_BYTES = 1 << 16
_MAX_PIPE_BYTES = 1 << 20


class Job:
    def __init__(self, started: StartedProcess, sink: Sink, clean_up: Callable[[], object]) -> None:
        """`sink` is given the output, then an empty piece of each stream."""
        self.pid = started.pid
        self.container = started.container
        self.process_log = started.process_log
        self.exit_code: int | None = None
        self.ended_by: EndedBy | None = None
        self.peak_memory: int | None = None
        self.exited = threading.Event()
        """No process of the job is left."""
        self.finished = threading.Event()
        """And its output has been passed on, which a slow reader may hold up."""
        self._input = started.input
        self._handle = linux.process_handle(started.pid)
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None
        self._clean_up = clean_up
        run_in_pool(lambda: self._monitor(started.outputs, sink))

    @property
    def takes_input(self) -> bool:
        return self._input is not None

    def kill(self, reason: EndedBy) -> None:
        self._signal(signal.SIGKILL, reason)

    def stop(self, reason: EndedBy, number: int = signal.SIGTERM) -> None:
        """Send a signal, and SIGKILL after a grace period."""
        self._signal(number, reason)
        self.kill_after(_GRACE_SECONDS, reason)

    def kill_after(self, seconds: float, reason: EndedBy) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            if self.exit_code is None:
                self._timer = threading.Timer(min(seconds, 1e9), self.kill, [reason])
                self._timer.daemon = True
                self._timer.start()

    def feed(self, pieces: Iterable[bytes | WindowSize]) -> None:
        """Pass input on until either side ends."""
        input, self._input = self._input, None
        if input is None:
            return
        try:
            with suppress(OSError):
                for piece in pieces:
                    if isinstance(piece, WindowSize):
                        resize(input, piece)
                    else:
                        linux.write_all(input, piece)
        finally:
            os.close(input)

    def _signal(self, number: int, reason: EndedBy) -> None:
        with self._lock, suppress(ProcessLookupError):
            if self.exit_code is None:
                self.ended_by = self.ended_by or reason
                linux.signal_process(self._handle, number)

    def _monitor(self, outputs: dict[int, Stream], sink: Sink) -> None:
        try:
            self._copy_output(outputs, sink)
        finally:
            self._reap()
            try:
                # Not to the end of the pipe: a process of another job may have been handed it.
                for output, stream in outputs.items():
                    left = _MAX_PIPE_BYTES
                    while left > 0 and _is_ready(output) and (data := _read(output)):
                        sink(stream, data)
                        left -= len(data)
                    sink(stream, b"")
            finally:
                for output in outputs:
                    os.close(output)
                self.finished.set()

    def _copy_output(self, outputs: dict[int, Stream], sink: Sink) -> None:
        waiting = select.poll()
        for each in (self._handle, *outputs):
            waiting.register(each, select.POLLIN)
        while self._handle not in (ready := dict(waiting.poll())):
            for output in ready:
                if data := _read(output):
                    sink(outputs[output], data)
                else:
                    waiting.unregister(output)

    def _reap(self) -> None:
        _, status, usage = os.wait4(self.pid, 0)
        code = os.waitstatus_to_exitcode(status)
        with self._lock:
            self.exit_code = code if code >= 0 else 128 - code
            self.peak_memory = usage.ru_maxrss << 10
            os.close(self._handle)
            if self._timer:
                self._timer.cancel()
        try:
            self._clean_up()
        finally:
            self.exited.set()


def _is_ready(output: int) -> bool:
    waiting = select.poll()
    waiting.register(output, select.POLLIN)
    return bool(waiting.poll(0))


def _read(output: int) -> bytes:
    try:
        return os.read(output, _READ_BYTES)
    except OSError:
        return b""  # A terminal ends with EIO.
