"""What a front end knows about one call: how long it can wait, and whether it gave up."""

import threading
from collections.abc import Callable
from contextvars import ContextVar

from hutch.wire.connection import Progress

_current: ContextVar["Invocation"] = ContextVar("invocation")


class Invocation:
    """After `patience` seconds a command goes on in the background, and the call returns."""

    def __init__(self, progress: Progress | None = None, patience: float | None = None) -> None:
        self.progress: Progress = progress or (lambda line: None)
        self.patience = patience
        self._lock = threading.Lock()
        self._cancelled = False
        self._callbacks: list[Callable[[], object]] = []

    def __enter__(self) -> None:
        self._token = _current.set(self)

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)

    def cancel(self) -> None:
        """End the command that the call runs. Safe from any thread."""
        with self._lock:
            self._cancelled = True
            callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            callback()

    def on_cancel(self, callback: Callable[[], object]) -> None:
        with self._lock:
            if not self._cancelled:
                self._callbacks.append(callback)
                return
        callback()


def report_progress(line: str) -> None:
    """Calls share a project, so its progress goes to the call that this thread serves."""
    if invocation := _current.get(None):
        invocation.progress(line)
