"""How much a worker takes on at once. Each call and connection costs it a thread."""

import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from hutch.errors import Refused
from hutch.wire.channel import Channel
from hutch.wire.frames import Envelope
from hutch.wire.messages.base import Request, StepRequest
from hutch.wire.messages.commands import Run, Stop
from hutch.wire.messages.environments import Create, Fork
from hutch.wire.messages.worker import GetStatus, StopWorker
from hutch.wire.server import Answer, serve

MAX_CONNECTIONS = 2048
MAX_CALLS = 8192
MAX_QUEUED = 1024
MAX_ENVIRONMENTS = 10_000

# The user needs these to end an overload.
_NEVER_REFUSED = (GetStatus, Stop, StopWorker)
_REFUSED_CONNECTION_SECONDS = 1
_TRY_LATER = "Nothing was done. Try again when some have ended."


class Admission:
    def __init__(self, count_environments: Callable[[], int]) -> None:
        self._count_environments = count_environments
        self._lock = threading.Lock()
        self._connections = threading.BoundedSemaphore(MAX_CONNECTIONS)
        self._calls = 0
        self._queued: Counter[tuple[str, str]] = Counter()
        self._steps = 0
        self._last_step = time.monotonic()

    def quiet_seconds(self) -> float:
        """How long it is since anybody waited for a step or a creation."""
        return 0 if self._steps else time.monotonic() - self._last_step

    def serve(self, stream: socket.socket, answer: Answer) -> None:
        def refuse(envelope: Envelope, channel: Channel) -> object:
            if any(envelope.name == kind.__name__ for kind in _NEVER_REFUSED):
                return answer(envelope, channel)
            raise Refused(f"the worker has {MAX_CONNECTIONS:,} connections open", hint=_TRY_LATER)

        if not self._connections.acquire(blocking=False):
            stream.settimeout(_REFUSED_CONNECTION_SECONDS)
            serve(stream, refuse)
            return
        try:
            serve(stream, answer)
        finally:
            self._connections.release()

    @contextmanager
    def admit(self, request: Request[Any]) -> Iterator[None]:
        queue = (request.project, request.env) if isinstance(request, StepRequest) else None
        is_shared = isinstance(request, Run) and (request.terminal or request.shared)
        is_step = not is_shared and (queue is not None or isinstance(request, Create))
        with self._lock:
            if not isinstance(request, _NEVER_REFUSED):
                self._check(request, queue)
            self._calls += 1
            self._steps += is_step
            if queue:
                self._queued[queue] += 1
        try:
            yield
        finally:
            with self._lock:
                self._calls -= 1
                if is_step:
                    self._steps -= 1
                    self._last_step = time.monotonic()
                if queue:
                    self._queued[queue] -= 1
                    if not self._queued[queue]:
                        del self._queued[queue]

    def _check(self, request: Request[Any], queue: tuple[str, str] | None) -> None:
        if self._calls >= MAX_CALLS:
            raise Refused(f"the worker has {MAX_CALLS:,} calls under way", hint=_TRY_LATER)
        if queue and self._queued[queue] >= MAX_QUEUED:
            raise Refused(f"{queue[1]} has {MAX_QUEUED:,} steps waiting", hint=_TRY_LATER)
        if isinstance(request, Create | Fork) and self._count_environments() >= MAX_ENVIRONMENTS:
            raise Refused(
                f"the worker holds {MAX_ENVIRONMENTS:,} environments",
                hint="Delete some. `hutch du` lists those of all repositories.",
            )
