"""A command from its start to its end."""

import os
import select
import signal
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from hutch.core.records import EndedBy
from hutch.core.streams import Stream
from hutch.util.threads import run_in_pool
from hutch.wire.messages.commands import WindowSize
from hutch.worker.sandbox.runtime import StartedProcess, resize
from hutch.worker.system import linux, process_tree

Sink = Callable[[Stream, bytes], object]
CleanUp = Callable[["Job"], object]

_GRACE_SECONDS = 5.0
_HANG_UP_SECONDS = 0.5
_REAPING_SECONDS = 0.05
_READ_BYTES = 1 << 16
_MAX_PIPE_BYTES = 1 << 20


class Job(ABC):
    """Its kinds differ in how its processes are found, and in how its end is learned."""

    def __init__(self, started: StartedProcess, ending: int, sink: Sink, clean_up: CleanUp) -> None:
        """`ending` becomes readable at the end. Call `watch` next.

        `sink` is given the output, then an empty piece of each stream, and then whatever the
        processes that were left behind write.
        """
        self.pid = started.pid
        self.container = started.container
        self.process_log = started.process_log
        self.exit_code: int | None = None
        self.ended_by: EndedBy | None = None
        self.peak_memory: int | None = None
        self.signalled: set[int] = set()
        """The processes that it had when it was told to end."""
        self.left_behind: list[Orphan] = []
        self.exited = threading.Event()
        """It has ended, and `left_behind` is complete."""
        self.finished = threading.Event()
        """And its output has been passed on, which a slow reader may hold up."""
        self._outputs = started.outputs
        self._input = started.input
        self._has_terminal = started.input is not None and os.isatty(started.input)
        self._ending = ending
        self._sink = sink
        self._clean_up = clean_up
        self._has_ended = False
        self._lock = threading.Lock()
        self._typing = threading.Lock()
        self._timer: threading.Timer | None = None

    @property
    def takes_input(self) -> bool:
        return self._input is not None

    def is_busy(self) -> bool:
        """Whether any of its processes is computing, and not waiting."""
        return any(map(process_tree.is_busy, process_tree.tree([self.pid])))

    def watch(self) -> None:
        run_in_pool(self._monitor)

    def mark(self, reason: EndedBy) -> None:
        """Give the reason for a signal that is about to come."""
        with self._lock:
            if not self._has_ended:
                self.ended_by = self.ended_by or reason

    def kill(self, reason: EndedBy) -> None:
        self._signal(signal.SIGKILL, reason)

    def stop(self, reason: EndedBy, number: int = signal.SIGTERM) -> None:
        """Send a signal, and SIGKILL after a grace period."""
        self._signal(number, reason)
        if self._has_terminal and number != signal.SIGHUP:
            # An interactive shell ignores SIGTERM.
            hang_up = threading.Timer(_HANG_UP_SECONDS, self._signal, [signal.SIGHUP, reason])
            hang_up.daemon = True
            hang_up.start()
        self.kill_after(_GRACE_SECONDS, reason)

    def send_signal(self, number: int) -> None:
        """Unlike `stop`, it does not say that the job is to end."""
        with self._lock:
            if not self._has_ended:
                self._deliver(number)

    def kill_after(self, seconds: float, reason: EndedBy) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            if not self._has_ended:
                self._timer = threading.Timer(min(seconds, 1e9), self.kill, [reason])
                self._timer.daemon = True
                self._timer.start()

    def feed(self, pieces: Iterable[bytes | WindowSize]) -> None:
        """Pass input on until either side ends."""
        if (input := self._take_input()) is None:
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

    def type(self, data: bytes, size: WindowSize | None, seconds: float) -> int:
        """Write to the terminal of a job that is not fed. Returns how much it took in `seconds`."""
        taken, deadline = 0, time.monotonic() + seconds
        with self._typing, suppress(OSError):
            if (terminal := self._input) is not None:
                if size:
                    resize(terminal, size)
                os.set_blocking(terminal, False)
                while taken < len(data) and time.monotonic() < deadline and not self._has_ended:
                    if is_ready(terminal, 0.05, select.POLLOUT):
                        with suppress(BlockingIOError):
                            taken += os.write(terminal, data[taken : taken + _READ_BYTES])
        return taken

    @abstractmethod
    def _deliver(self, number: int) -> None:
        """Send a signal, usually with `_signal_tree`."""

    @abstractmethod
    def _collect(self) -> None:
        """Set `exit_code` and `peak_memory`, as far as they can be known."""

    def _pass_on_outputs(self) -> bool:
        """Whether the output's descriptors went to a new owner."""
        return False

    def _signal_tree(self, root: int, number: int) -> None:
        if number == signal.SIGKILL:
            process_tree.kill([root])
        else:
            self.signalled.update(process_tree.tree([root]))
            self._signal_group(root, number)

    def _signal_group(self, root: int, number: int) -> None:
        process_tree.send_to_command(root, number)

    def _signal(self, number: int, reason: EndedBy) -> None:
        with self._lock:
            if not self._has_ended:
                self.ended_by = self.ended_by or reason
                self._deliver(number)

    def _take_input(self) -> int | None:
        with self._typing:
            input, self._input = self._input, None
        return input

    def _monitor(self) -> None:
        is_passed_on = False
        try:
            try:
                self._copy_output(until=self._ending)
            finally:
                self._end()
            # Not to the end of the pipe, which a process that was left behind may hold.
            for output, stream in self._outputs.items():
                left = _MAX_PIPE_BYTES
                while left > 0 and is_ready(output) and (data := _read(output)):
                    self._sink(stream, data)
                    left -= len(data)
                self._sink(stream, b"")
            if not (is_passed_on := self._pass_on_outputs()):
                self.finished.set()
                self._copy_output(until=None)
        finally:
            self.finished.set()
            for output in () if is_passed_on else self._outputs:
                os.close(output)

    def _copy_output(self, until: int | None) -> None:
        waiting, outputs = select.poll(), set(self._outputs)
        for each in outputs if until is None else (until, *outputs):
            waiting.register(each, select.POLLIN)
        while (outputs or until is not None) and until not in (ready := dict(waiting.poll())):
            for output in ready:
                if data := _read(output):
                    self._sink(self._outputs[output], data)
                elif data is not None:
                    waiting.unregister(output)
                    outputs.remove(output)
                    if until is None:
                        self._sink(self._outputs[output], b"")

    def _end(self) -> None:
        with self._lock:
            self._has_ended = True
            if self._timer:
                self._timer.cancel()
        try:
            self._collect()
            if (input := self._take_input()) is not None:
                os.close(input)
            self._clean_up(self)
        finally:
            self.exited.set()


class Child(Job):
    """A command that the runtime started, and that the worker waits for."""

    def __init__(self, started: StartedProcess, sink: Sink, clean_up: CleanUp) -> None:
        super().__init__(started, linux.process_handle(started.pid), sink, clean_up)

    def _deliver(self, number: int) -> None:
        self._signal_tree(self.pid, number)

    def _collect(self) -> None:
        _, status, usage = os.wait4(self.pid, 0)
        self.exit_code, self.peak_memory = shell_status(status), usage.ru_maxrss << 10
        os.close(self._ending)


class Orphan(Job):
    """A process that a job left behind. It writes to that job's output."""

    def __init__(self, pid: int, origin: Job, clean_up: CleanUp) -> None:
        started = StartedProcess(pid, origin.container, {}, None, origin.process_log)
        super().__init__(started, linux.process_handle(pid), lambda *_: None, clean_up)
        self.argv = process_tree.arguments(pid)
        self.inner_id = process_tree.inner_id(pid)

    def _deliver(self, number: int) -> None:
        if not is_ready(self._ending):  # Or its id may be another's by now.
            self._signal_tree(self.pid, number)

    def _signal_group(self, root: int, number: int) -> None:
        process_tree.send_to_group(root, number)  # It has no init.

    def _collect(self) -> None:
        is_ready(self._ending, _REAPING_SECONDS, select.POLLHUP)
        if (status := linux.exit_status(self._ending)) is not None:
            self.exit_code = shell_status(status)
        os.close(self._ending)


def stop_together(jobs: Collection[Job], reason: EndedBy) -> None:
    """All are marked first, so that nothing which they leave behind is taken for another's."""
    for job in jobs:
        job.mark(reason)
    for job in jobs:
        job.stop(reason)


def shell_status(wait_status: int) -> int:
    code = os.waitstatus_to_exitcode(wait_status)
    return code if code >= 0 else 128 - code


def is_ready(descriptor: int, seconds: float = 0, event: int = select.POLLIN) -> bool:
    waiting = select.poll()
    waiting.register(descriptor, event)
    return bool(waiting.poll(seconds * 1000))


def _read(output: int) -> bytes | None:
    """Empty at the end, and None if there is nothing yet."""
    try:
        return os.read(output, _READ_BYTES)
    except BlockingIOError:
        return None
    except OSError:
        return b""  # A terminal ends with EIO.
