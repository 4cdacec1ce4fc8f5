"""Watching a call, and ending it early."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from hutch.errors import Cancelled
from hutch.wire.messages.base import Stream

if TYPE_CHECKING:
    from hutch.agent.conversation import Listener

OnOutput = Callable[[Stream, bytes], object]


class Control:
    """`on_output` is given the output of commands, and `on_print` what module code prints.

    `listener` makes what follows a model, if one is asked.
    """

    def __init__(
        self,
        on_output: OnOutput | None = None,
        on_print: Callable[[str], object] | None = None,
        listener: "Callable[[], Listener] | None" = None,
    ) -> None:
        self.on_output = on_output
        self.on_print = on_print
        self.listener = listener
        self.cancelled = False
        self._lock = threading.Lock()
        self._stoppers: list[Callable[[], object]] = []

    def cancel(self) -> None:
        """May be called from any thread."""
        with self._lock:
            self.cancelled = True
            stoppers = list(self._stoppers)
        for stop in stoppers:
            stop()

    def check(self) -> None:
        if self.cancelled:
            raise Cancelled("the call was cancelled")

    @contextmanager
    def stopping(self, stop: Callable[[], object]) -> Iterator[None]:
        """Within the block, cancelling calls `stop`."""
        with self._lock:
            self._stoppers.append(stop)
            late = self.cancelled
        try:
            if late:
                stop()
            yield
        finally:
            with self._lock:
                self._stoppers.remove(stop)
