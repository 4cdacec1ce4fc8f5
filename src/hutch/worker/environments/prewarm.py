"""Getting environments ready for their next command while nobody waits."""

import logging
import os
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from hutch.errors import Error

if TYPE_CHECKING:
    from hutch.worker.environments.environment import Environment

MOST_READY = 8
"""Each holds mounts, which every container that starts has to copy and drop."""
_QUIET_SECONDS = 0.04
"""File steps come in bursts, and each would throw a container away."""

log = logging.getLogger(__name__)


class Prewarmer:
    def __init__(self) -> None:
        self._due: dict[Environment, float] = {}
        self._ready: dict[Environment, None] = {}
        self._changed = threading.Condition()
        threading.Thread(target=self._work, daemon=True).start()

    def after_step(self, env: "Environment", kind: str) -> None:
        pause = 0 if kind in ("command", "create", "fork") else _QUIET_SECONDS
        with self._changed:
            self._due[env] = time.monotonic() + pause
            self._changed.notify()

    def _work(self) -> None:
        while True:
            env = self._next()
            # With every core at work, nothing is gained by starting early.
            running = sum(each.running is not None for each in self._ready if each is not env)
            if running >= (os.cpu_count() or 1):
                continue
            try:
                self._make_ready(env)
            except Exception:
                log.exception("%s could not be made ready", env.id)

    def _next(self) -> "Environment":
        with self._changed:
            while True:
                env = min(self._due, key=self._due.__getitem__, default=None)
                if env and (wait := self._due[env] - time.monotonic()) <= 0:
                    del self._due[env]
                    return env
                self._changed.wait(wait if env else None)

    def _make_ready(self, env: "Environment") -> None:
        with suppress(Error, OSError):  # What fails here fails the next step too, which reports it.
            env.resources.make_ready()
        self._ready.pop(env, None)
        self._ready[env] = None
        self._ready = {each: None for each in self._ready if not each.is_deleted}
        if len(self._ready) > MOST_READY:
            del self._ready[oldest := next(iter(self._ready))]
            oldest.resources.drop_spare()
