"""Cancelling, from outside, whatever calls a piece of blocking code makes."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from hutch.errors import Cancelled
from hutch.wire.messages.base import Request, StepRequest
from hutch.wire.messages.commands import ReadLogs, SendInput
from hutch.wire.messages.environments import Create, Watch
from hutch.wire.messages.files import CopyOut, ReadFile
from hutch.wire.messages.images import AddLayer

# The other calls are brief, and may be what tidies up after a cancellation.
_CANCELLED = (StepRequest, AddLayer, CopyOut, Create, ReadFile, ReadLogs, SendInput, Watch)

_current: ContextVar["CancelScope | None"] = ContextVar("cancel scope", default=None)


class CancelScope:
    def __init__(self) -> None:
        self.is_cancelled = False
        self._lock = threading.Lock()
        self._callbacks: list[Callable[[], object]] = []

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def cancel(self) -> None:
        """Cancel the calls that are under way, and refuse further ones. It may block."""
        with self._lock:
            self.is_cancelled = True
            callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            callback()

    def on_cancel(self, callback: Callable[[], object]) -> None:
        with self._lock:
            if not self.is_cancelled:
                self._callbacks.append(callback)
                return
        callback()

    def forget(self, callback: Callable[[], object]) -> None:
        with self._lock:
            if callback in self._callbacks:
                self._callbacks.remove(callback)


def scope_for(request: Request[Any]) -> CancelScope | None:
    """The scope that can cancel this request. Raises if it has been cancelled already."""
    scope = _current.get()
    if scope is None or not isinstance(request, _CANCELLED):
        return None
    if scope.is_cancelled:
        raise Cancelled("the call was given up")
    return scope
