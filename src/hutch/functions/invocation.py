"""One call of a tool or a function, as its caller sees it: output, progress and cancellation."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hutch.core.streams import OnOutput, Progress
from hutch.errors import Cancelled


class Invocation:
    """Made by a front end for each call. Any thread may cancel it."""

    def __init__(
        self,
        *,
        on_output: OnOutput | None = None,
        on_print: Callable[[str], object] | None = None,
        on_progress: Progress | None = None,
        patience: float | None = None,
    ) -> None:
        self.on_output = on_output
        """Receives the output of commands."""
        self.on_print = on_print
        """Receives what module code prints."""
        self.on_progress = on_progress
        """Receives lines that say what a slow call is doing."""
        self.patience = patience
        """Seconds after which a tool returns, and leaves its work running in the background."""
        self._cancelled = False
        self._callbacks: list[Callable[[], object]] = []
        self._lock = threading.Lock()

    def report_progress(self, line: str) -> None:
        if self.on_progress:
            self.on_progress(line)

    def cancel(self) -> None:
        with self._lock:
            callbacks = [] if self._cancelled else list(self._callbacks)
            self._cancelled = True
        for callback in callbacks:
            callback()

    def raise_if_cancelled(self) -> None:
        if self._cancelled:
            raise Cancelled("the call was cancelled")

    @contextmanager
    def on_cancel(self, callback: Callable[[], object]) -> Iterator[None]:
        """Call `callback` once, if the call is cancelled before the block ends."""
        with self._lock:
            self._callbacks.append(callback)
            already_cancelled = self._cancelled
        try:
            if already_cancelled:
                callback()
            yield
        finally:
            with self._lock:
                self._callbacks.remove(callback)
