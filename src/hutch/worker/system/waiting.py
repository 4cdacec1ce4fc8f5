"""Waiting on behalf of a call: its caller is told what for, and may give up.

Outside a call, these simply wait.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from hutch.core.streams import Stream
from hutch.errors import Cancelled, Error
from hutch.util.threads import run_in_pool
from hutch.wire.channel import Channel

MOMENT = 1.0
"""A shorter wait is not worth a line."""
LONG_MOMENT = 3.0
"""The same, for what takes over a second on any busy machine."""
_POLL_SECONDS = 0.1
_REPLY_SECONDS = 0.0007

Reason = Callable[[], str]
"""What the call is waiting for now, as words that can follow "waiting for"."""

_call: ContextVar[Channel | None] = ContextVar("call", default=None)


@contextmanager
def answering(channel: Channel) -> Iterator[None]:
    """The waits of this thread during the block belong to this call."""
    token = _call.set(channel)
    try:
        yield
    finally:
        _call.reset(token)


def require_caller() -> None:
    """Raise if the call was cancelled, or its caller has gone."""
    if (channel := _call.get()) and channel.closed:
        raise Cancelled("the call was cancelled while it waited, and nothing was done")


def after_reply(task: Callable[[], object]) -> None:
    """Run a task in another thread, once the call is over and its reply has had a head start."""

    def run() -> None:
        time.sleep(_REPLY_SECONDS)
        task()

    def start() -> None:
        with suppress(RuntimeError):  # The machine has no thread left.
            run_in_pool(run)

    if channel := _call.get():
        channel.on_close(start)
    else:
        start()


def until(try_for: Callable[[float], bool], reason: Reason, *, after: float = MOMENT) -> None:
    """Call `try_for` with some seconds until it succeeds. Raises if the caller gives up first."""
    channel, due, told = _call.get(), time.monotonic() + after, ""
    while not try_for(_POLL_SECONDS):
        require_caller()
        if time.monotonic() >= due and (now := reason()) != told:
            _tell(channel, told := now)


@contextmanager
def holding(
    lock: "threading.Lock | threading.RLock", reason: Reason, *, after: float = MOMENT
) -> Iterator[None]:
    """Hold a lock during the block, unless the caller gives up while another has it."""
    if has_waited := not lock.acquire(blocking=False):
        until(lambda seconds: lock.acquire(timeout=seconds), reason, after=after)
    try:
        if has_waited:
            require_caller()
        yield
    finally:
        lock.release()


@contextmanager
def announced(reason: str, *, after: float = MOMENT) -> Iterator[None]:
    """Tell the caller if the block is slow. This costs a thread."""
    timer = threading.Timer(after, _tell, (_call.get(), reason))
    timer.daemon = True
    with suppress(RuntimeError):  # The machine has no thread left.
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


class QueueLock:
    """A reentrant lock that threads get in the order in which they asked for it."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._owner: int | None = None
        self._depth = 0
        self._queue: dict[int, threading.Event] = {}

    def acquire(self, *, blocking: bool) -> bool:
        if blocking:
            self.wait(lambda: "its turn", cancellable=False)
            return True
        with self._guard:
            return self._take(threading.get_ident())

    def wait(self, reason: Reason, *, cancellable: bool) -> None:
        """Take the lock in turn. If `cancellable`, raises without it once the caller gives up."""
        me = threading.get_ident()
        with self._guard:
            if self._take(me):
                return
            wake = self._queue[me] = threading.Event()
        channel, told = _call.get(), ""
        try:
            if channel and cancellable:
                channel.on_close(wake.set)
            while not wake.wait(MOMENT if channel else None):
                if (now := reason()) != told:
                    _tell(channel, told := now)
            if cancellable:
                require_caller()
        except BaseException:
            with self._guard:
                is_mine = self._queue.pop(me, None) is None
            if is_mine:
                self.release()
            raise

    def release(self) -> None:
        with self._guard:
            self._depth -= 1
            if not self._depth:
                self._owner = next(iter(self._queue), None)
                if self._owner is not None:
                    self._depth = 1
                    self._queue.pop(self._owner).set()

    def _take(self, thread: int) -> bool:
        if self._owner not in (None, thread):
            return False
        self._owner = thread
        self._depth += 1
        return True


def _tell(channel: Channel | None, reason: str) -> None:
    if channel:
        with suppress(Error):
            channel.send(f"waiting for {reason}".encode(errors="replace"), Stream.PROGRESS)
