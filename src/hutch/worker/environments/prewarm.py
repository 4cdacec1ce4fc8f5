"""Starting each environment's next container ahead of time, while the model thinks."""

import logging
import os
import threading
import time
from contextlib import suppress
from weakref import WeakKeyDictionary

from hutch.core.records import StepKind
from hutch.errors import Error
from hutch.util.threads import start_thread
from hutch.worker.environments.environment import Environment

MAX_WARM = 8
"""Each holds mounts, which every container that starts has to copy and drop."""
_MAX_ACTIVE, _ACTIVE_SECONDS = 32, 1.0
"""So many stay while they are in use, or each would lose its container between two commands."""
_REGULAR_COMMANDS, _THINKING_SECONDS = 3, 10.0
"""After so many commands another is likely, so it counts as in use during a model's turn too."""
_DELAY_SECONDS = 0.04
"""File steps come in bursts, and each would throw a container away."""
_WITHOUT_DELAY = (StepKind.COMMAND, StepKind.CREATE, StepKind.FORK)

log = logging.getLogger(__name__)


class Prewarmer:
    def __init__(self, stopping: threading.Event) -> None:
        self._stopping = stopping
        self._due: dict[Environment, float] = {}
        self._warm: dict[Environment, float] = {}
        """When each was last used, the earliest first."""
        self._commands: WeakKeyDictionary[Environment, int] = WeakKeyDictionary()
        self._changed = threading.Condition()
        start_thread(self._run)

    def schedule(self, env: Environment, last_step: str) -> None:
        """`last_step` is the kind of the step that has just been recorded."""
        delay = 0 if last_step in _WITHOUT_DELAY else _DELAY_SECONDS
        with self._changed:
            self._due[env] = time.monotonic() + delay
            if last_step == StepKind.COMMAND:
                self._commands[env] = self._commands.get(env, 0) + 1
            self._changed.notify()

    def _run(self) -> None:
        while True:
            env = self._next()
            try:
                if env:
                    # With every core at work, nothing is gained by starting early.
                    busy = sum(_is_busy(each) for each in self._warm if each is not env)
                    if busy < (os.cpu_count() or 1):
                        self._prewarm(env)
                    self._count(env)  # It may have kept its container, too.
                self._drop_oldest()
            except Exception:
                log.exception("a container could not be started ahead, or closed")

    def _next(self) -> Environment | None:
        """None if it is time to look at the surplus again."""
        with self._changed:
            while True:
                env = min(self._due, key=self._due.__getitem__, default=None)
                if env and (wait := self._due[env] - time.monotonic()) <= 0:
                    del self._due[env]
                    return env
                if env or len(self._warm) <= MAX_WARM:
                    self._changed.wait(wait if env else None)
                elif not self._changed.wait(_ACTIVE_SECONDS):
                    return None

    def _prewarm(self, env: Environment) -> None:
        def is_wanted() -> bool:
            is_same = env.state.layers == state.layers and env.metadata.config is metadata.config
            return is_same and not (_is_busy(env) or env.is_deleted or self._stopping.is_set())

        state, metadata = env.state, env.metadata
        if not (metadata.temporary or metadata.untrusted or metadata.config.limits.disk):
            with suppress(Error, OSError):  # The next step fails in the same way, and reports it.
                env.resources.prewarm(metadata, state, is_wanted)

    def _count(self, env: Environment) -> None:
        self._warm.pop(env, None)
        self._warm[env] = time.monotonic()

    def _drop_oldest(self) -> None:
        self._warm = {each: used for each, used in self._warm.items() if not each.is_deleted}
        for env, used in list(self._warm.items())[:-MAX_WARM]:
            is_regular = self._commands.get(env, 0) >= _REGULAR_COMMANDS
            seconds = _THINKING_SECONDS if is_regular else _ACTIVE_SECONDS
            if len(self._warm) > _MAX_ACTIVE or time.monotonic() - used >= seconds:
                del self._warm[env]
                env.resources.drop_spare()


def _is_busy(env: Environment) -> bool:
    return env.live.foreground is not None or bool(env.live.commands)
