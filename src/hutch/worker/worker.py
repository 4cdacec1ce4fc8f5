"""The parts of a worker, put together. Handlers and maintenance reach everything through it."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hutch.errors import NotFound
from hutch.wire.local import SOCKET
from hutch.wire.messages.base import EnvironmentRequest
from hutch.worker.admission import Admission
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.prewarm import Prewarmer
from hutch.worker.environments.registry import Registry
from hutch.worker.environments.resources import Host
from hutch.worker.environments.scratch import ScratchProjects
from hutch.worker.gateway.gateway import Gateway
from hutch.worker.git.history import Histories
from hutch.worker.images.store import ImageStore
from hutch.worker.layers.store import LayerStore
from hutch.worker.sandbox.oci.probe import choose_runtime
from hutch.worker.sandbox.runtime import Runtime
from hutch.worker.system.parent import ParentProcess


class Worker:
    def __init__(
        self, state: Path, *, id: str, pid: int, last_synced: int, parent: ParentProcess | None
    ) -> None:
        """`pid` is as the machine sees it. New layers are numbered above `last_synced`."""
        self.state = state
        self.id = id
        self.pid = pid
        self.socket = state / SOCKET
        self.stopping = threading.Event()
        self.layers = LayerStore(state, last_synced)
        self.images = ImageStore(state / "images", self.layers)
        self.histories = Histories(state / "history", self.layers)
        (state / "gateway").mkdir(exist_ok=True)
        self.gateway = Gateway(state / "gateway")
        self.environments = Registry(
            state / "environments",
            Host(self.layers, self.images, self.runtime, parent),
            self.histories,
            self.gateway,
            Prewarmer(self.stopping),
        )
        self.scratch = ScratchProjects(state, self.environments, self.histories, self.layers)
        self.admission = Admission(lambda: len(self.environments.all()))
        self._runtime: Runtime | None = None
        self._runtime_lock = threading.Lock()
        self._tasks: set[object] = set()
        self._last_busy = time.monotonic()

    def runtime(self) -> Runtime:
        """The OCI runtime. After a failure it looks again, in case one has been installed."""
        with self._runtime_lock:
            self._runtime = self._runtime or choose_runtime()
            return self._runtime

    def environment(self, request: EnvironmentRequest[Any]) -> Environment:
        """By its whole id: once `fix` is deleted, its calls must not reach `fix-2`."""
        env = self.environments.find(request.project, request.env)
        if env and not env.metadata.checks_of:
            return env
        raise NotFound(
            f"there is no environment {request.env!r}", hint="`hutch list` shows the environments."
        )

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Keep the worker from exiting as idle."""
        self._tasks.add(task := object())
        try:
            yield
        finally:
            self.reset_idle_time()
            self._tasks.remove(task)

    def reset_idle_time(self) -> None:
        self._last_busy = time.monotonic()

    def idle_seconds(self) -> float:
        return 0 if self._tasks else time.monotonic() - self._last_busy
