"""One mounted file system, and the containers that run on it."""

import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from hutch.core.records import EndedBy
from hutch.worker.images.store import SYSTEM_PATH
from hutch.worker.layers.overlay import Bind, Overlay
from hutch.worker.layers.store import LayerStore, Stack
from hutch.worker.layers.tracker import Tracker
from hutch.worker.layers.view import View
from hutch.worker.sandbox.job import Job, Sink
from hutch.worker.sandbox.runtime import Isolation, Program, Runtime
from hutch.worker.sandbox.warm_container import WarmContainer
from hutch.worker.system import process_tree

# A shell collects orphans while it waits for a child, and being PID 1, it cannot be killed.
_SHARED_INIT = ["/bin/sh", "-c", "while sleep 86400 || [ $? -gt 128 ]; do :; done", "hutch"]


class Sandbox:
    def __init__(
        self,
        store: LayerStore,
        stack: Stack,
        binds: Sequence[Bind],
        note: Callable[[str], None] | None = None,
    ) -> None:
        self._note = note
        self._store = store
        self.upper = store.make_draft()
        try:
            self.overlay = Overlay(store, stack, binds, self.upper)
        except BaseException:
            store.discard(self.upper)
            raise
        self.is_open = True
        self._jobs: set[Job] = set()
        self._shared_init: Job | None = None
        self._warm: WarmContainer | None = None
        self._tracker: Tracker | None = None
        self._exec_lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.is_open:
            self.abandon()

    @property
    def jobs(self) -> list[Job]:
        return [job for job in list(self._jobs) if not job.exited.is_set()]

    def prewarm(
        self, runtime: Runtime, template: Program, network: str, cgroups: Sequence[Path]
    ) -> None:
        """Start the container that `run_alone` will need for a program like `template`."""
        self._warm = self._warm or WarmContainer(
            runtime, template, self._isolation(network, cgroups)
        )

    def run_alone(
        self, runtime: Runtime, program: Program, network: str, cgroups: Sequence[Path], sink: Sink
    ) -> Job:
        """Run in a fresh container, which ends with the command and kills what it left running."""
        warm, self._warm = self._warm, None
        if warm and (job := warm.begin(program, sink)):
            return self._track(job)
        started = runtime.run(runtime.under_init(program), self._isolation(network, cgroups))
        return self._track(Job(started, sink, lambda: runtime.delete(started.container)))

    def run_shared(
        self, runtime: Runtime, program: Program, network: str, cgroups: Sequence[Path], sink: Sink
    ) -> Job:
        """Run in the container that background commands share, where `ps` and `kill` reach them."""
        isolation = self._isolation(network, cgroups)
        with self._exec_lock:
            if self._shared_init is None or self._shared_init.exit_code is not None:
                first = runtime.run(Program(_SHARED_INIT, {"PATH": SYSTEM_PATH}), isolation)
                self._shared_init = Job(
                    first, lambda *_: None, lambda: runtime.delete(first.container)
                )
            shared_init = self._shared_init
            started = runtime.exec(shared_init.container, runtime.under_init(program), isolation)
        # Each command's init holds its orphans, so whatever the shared one inherits is left over.
        return self._track(Job(started, sink, lambda: process_tree.kill_strays(shared_init.pid)))

    def capture(self, *, thorough: bool = False) -> Path | None:
        """A draft with what changed since the last capture, while the mount stays in use."""
        self._tracker = self._tracker or Tracker(self.upper)
        if not (self._tracker.may_have_changes() or thorough):
            return None
        draft = self._store.make_draft()
        try:
            with process_tree.frozen(job.pid for job in self.jobs):
                self._tracker.capture(draft, thorough=thorough)
        except BaseException:
            self._store.discard(draft)
            self.undo_capture()
            raise
        return self._unless_empty(draft)

    def undo_capture(self) -> None:
        """The last capture was not kept, so the next one must take its changes too."""
        if self._tracker:
            self._tracker.undo()

    def close(self) -> Path | None:
        """End every process, unmount, and return a draft with what has not been captured."""
        self._shut_down()
        if self._tracker is None:
            return self._unless_empty(self.upper)
        try:
            return self.capture(thorough=True)
        finally:
            self._release()

    def abandon(self) -> None:
        self._shut_down()
        self._release()

    def _shut_down(self) -> None:
        self.is_open = False
        if self._warm:
            self._warm.discard()
        for job in [*self.jobs, *filter(None, [self._shared_init])]:
            job.kill(EndedBy.STOP)
            job.exited.wait()
        self.overlay.close()

    def _release(self) -> None:
        if self._tracker:
            self._store.later(self._tracker.close)  # Closing inotify waits for the kernel.
        self._store.discard(self.upper)

    def _unless_empty(self, draft: Path) -> Path | None:
        self.overlay.finish_draft(draft)
        with os.scandir(draft) as entries:
            if any(entries):
                return draft
        self._store.discard(draft)
        return None

    def _track(self, job: Job) -> Job:
        self._jobs = {*self.jobs, job}
        return job

    def _isolation(self, network: str, cgroups: Sequence[Path]) -> Isolation:
        return Isolation(self.overlay.path, network, self._is_in_lower_layer, cgroups, self._note)

    def _is_in_lower_layer(self, path: str) -> bool:
        view = View([*map(self._store.path, self.overlay.stack), self.upper])
        return any(not part.startswith(f"{self.upper}/") for part in view.folders(path))
