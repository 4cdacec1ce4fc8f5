"""One mounted file system, and the containers that run on it."""

import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from hutch.core.records import EndedBy
from hutch.worker.images.store import SYSTEM_PATH
from hutch.worker.layers.overlay import Bind, Overlay
from hutch.worker.layers.store import LayerStore, Stack
from hutch.worker.layers.tracker import Tracker
from hutch.worker.layers.view import View
from hutch.worker.sandbox.job import Job, Sink
from hutch.worker.sandbox.runtime import Place, Runtime
from hutch.worker.sandbox.spec import Program
from hutch.worker.sandbox.warm_container import WarmContainer
from hutch.worker.system import process_tree

# A shell collects orphans while it waits for a child, and being PID 1, it cannot be killed.
_HOLD = ["/bin/sh", "-c", "while sleep 86400 || [ $? -gt 128 ]; do :; done", "hutch"]


class Sandbox:
    def __init__(self, store: LayerStore, stack: Stack, binds: Sequence[Bind]) -> None:
        self._store = store
        self.upper = store.make_draft()
        try:
            self.overlay = Overlay(store, stack, binds, self.upper)
        except BaseException:
            store.discard(self.upper)
            raise
        self.is_open = True
        self._jobs: set[Job] = set()
        self._holder: Job | None = None
        self._waiter: WarmContainer | None = None
        self._tracker: Tracker | None = None
        self._entering = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.is_open:
            self.abandon()

    @property
    def jobs(self) -> list[Job]:
        return [job for job in list(self._jobs) if not job.exited.is_set()]

    def stand_by(
        self, runtime: Runtime, like: Program, network: str, cgroups: Sequence[Path]
    ) -> None:
        """Start the container that `run_alone` will need for a program like this one."""
        self._waiter = self._waiter or WarmContainer(runtime, like, self._place(network, cgroups))

    def run_alone(
        self, runtime: Runtime, program: Program, network: str, cgroups: Sequence[Path], sink: Sink
    ) -> Job:
        """Run in a fresh container, which ends with the command and takes all else along."""
        waiter, self._waiter = self._waiter, None
        if waiter and (job := waiter.begin(program, sink)):
            return self._adopt(job)
        started = runtime.run(runtime.under_init(program), self._place(network, cgroups))
        return self._adopt(Job(started, sink, lambda: runtime.forget(started.container)))

    def run_together(
        self, runtime: Runtime, program: Program, network: str, cgroups: Sequence[Path], sink: Sink
    ) -> Job:
        """Run in the container that lasting commands share, where `ps` and `kill` reach them."""
        place = self._place(network, cgroups)
        with self._entering:
            if self._holder is None or self._holder.exit_code is not None:
                held = runtime.run(Program(_HOLD, {"PATH": SYSTEM_PATH}), place)
                self._holder = Job(held, lambda *_: None, lambda: runtime.forget(held.container))
            holder = self._holder
            started = runtime.exec(holder.container, runtime.under_init(program), place)
        # Each command's init holds its orphans, so whatever falls to the holder is left over.
        return self._adopt(Job(started, sink, lambda: process_tree.kill_strays(holder.pid)))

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
            self.forget_capture()
            raise
        return self._unless_empty(draft)

    def forget_capture(self) -> None:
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
        if self._waiter:
            self._waiter.dismiss()
        for job in [*self.jobs, *filter(None, [self._holder])]:
            job.kill(EndedBy.STOP)
            job.exited.wait()
        self.overlay.close()

    def _release(self) -> None:
        if self._tracker:
            self._store.later(self._tracker.close)  # Closing inotify waits for the kernel.
        self._store.discard(self.upper)

    def _unless_empty(self, draft: Path) -> Path | None:
        with os.scandir(draft) as entries:
            if any(entries):
                return draft
        self._store.discard(draft)
        return None

    def _adopt(self, job: Job) -> Job:
        self._jobs = {*self.jobs, job}
        return job

    def _place(self, network: str, cgroups: Sequence[Path]) -> Place:
        return Place(self.overlay.path, network, self._is_from_below, cgroups)

    def _is_from_below(self, path: str) -> bool:
        view = View([*map(self._store.path, self.overlay.stack), self.upper])
        return any(not part.startswith(f"{self.upper}/") for part in view.folders(path))
