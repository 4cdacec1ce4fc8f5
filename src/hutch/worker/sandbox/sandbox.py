"""One mounted file system, and the containers that run on it."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from hutch.core.records import EndedBy
from hutch.core.text import one_line
from hutch.util.threads import run_in_pool
from hutch.worker.layers.delta_writer import DeltaWriter
from hutch.worker.layers.overlay import Bind, Overlay
from hutch.worker.layers.selection import Selection, WrittenPaths
from hutch.worker.layers.shrinking import replaced_bytes
from hutch.worker.layers.store import LayerStore, Stack
from hutch.worker.layers.tracker import Tracker
from hutch.worker.sandbox.container import Container
from hutch.worker.sandbox.job import Child, Job, Sink
from hutch.worker.sandbox.runtime import (
    SHELL,
    ContainerSettings,
    Isolation,
    Nesting,
    Program,
    Runtime,
)
from hutch.worker.system import process_tree
from hutch.worker.system.cgroups import Cgroup
from hutch.worker.system.disk import tree_size
from hutch.worker.system.mount_table import mapped_places

_SMALL_ENTRIES, _SMALL_BYTES = 128, 1 << 20
"""Up to here, copying a step's changes is quicker than starting the next container."""
_SYSTEM_CALL_SECONDS = 0.25


class Sandbox:
    def __init__(
        self,
        store: LayerStore,
        stack: Stack,
        binds: Sequence[Bind],
        note: Callable[[str], None] | None = None,
        room: int | None = None,
        *,
        below: Stack = (),
        is_nested: bool = False,
    ) -> None:
        """`room` is how many bytes its changes may take. No step has the layers `below`."""
        self._room = room
        self.has_limit = room is not None
        self._note = note
        self._writable = [bind for bind in binds if bind.writable]
        # An overlay that a command mounts there could copy a setuid program into a writable one.
        nesting = Nesting.NAMESPACES if self._writable else Nesting.MOUNTS
        self._nesting = nesting if is_nested else Nesting.NONE
        self.other_folders: dict[Path, int] = {}
        """Those that its processes write beside `upper`, each with the bytes that it began with."""
        self.on_close: Callable[[], object] | None = None
        self._store = store
        self.disk = store.folder
        """A path on the file system that its changes are written to."""
        self.upper = store.make_draft()
        try:
            self.overlay = Overlay(store, (*below, *stack), binds, self.upper)
        except BaseException:
            store.discard(self.upper)
            raise
        self.is_open = True
        self.stack = stack
        """The layers that have the same files, as of the last step."""
        self.own_layers: Stack = ()
        """Those on which a capture may base deltas. The caller keeps them from being collected."""
        self.counted_layers: Stack = ()
        """The lower layers that a disk limit has counted already."""
        self.settings = ContainerSettings()
        self._alone: set[Job] = set()
        self._sharing: list[tuple[Sandbox, str, str]] = []
        """The sandboxes that have a part of this one mounted, its path here, and its path there."""
        self._container: Container | None = None
        self.login_writes = WrittenPaths()
        """What people's logins have changed. Only a capture `of_logins` takes that."""
        self.record_others: Callable[[], object] | None = None
        """Makes a step of what all but logins have changed."""
        self._logins: Container | None = None
        self._tracker: Tracker | None = None
        self._freezing = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.is_open:
            self.abandon()

    @property
    def jobs(self) -> list[Job]:
        jobs = [*self._alone, *(container.jobs if (container := self._container) else ())]
        jobs += (job for other, _, _ in self._sharing for job in other.jobs)
        jobs += logins.jobs if (logins := self._logins) else ()
        return [job for job in dict.fromkeys(jobs) if not job.exited.is_set()]

    @property
    def roots(self) -> list[int]:
        """Every process that can write to the mount is one of these, or below one."""
        shared = container.roots if (container := self._container) else []
        return [*self._roots_alone(), *shared, *self._login_roots()]

    @property
    def has_container(self) -> bool:
        return self._container is not None

    def container(
        self, runtime: Runtime, like: Program, network: str, cgroup: Cgroup
    ) -> Container | None:
        """The container that commands share, started if need be. None in an image with no shell."""
        if self._container and not self._container.is_alive:
            self._container.close()
            self._container = None
        if self._container is None and self._has_shell():
            self._container = Container(runtime, like, self._isolation(network, cgroup))
        return self._container

    def login_container(
        self, runtime: Runtime, like: Program, network: str, cgroup: Cgroup
    ) -> Container | None:
        """The same for logins. A filter that reports writes cannot be added to a running one."""
        if self._logins and not self._logins.is_alive:
            self._logins.close()
            self._logins = None
        if self._logins is None and self._has_shell():
            isolation = replace(self._isolation(network, cgroup), on_write=self.note_login_write)
            self._logins = Container(runtime, like, isolation)
        return self._logins

    def open_in_logins(self) -> set[str]:
        """The files that logins can change without another call that names them."""
        pids = process_tree.tree(self._login_roots())
        paths = process_tree.files_open_for_writing(pids) | self._mapped_files(pids)
        return set(filter(_is_stored, paths))

    def note_login_write(self, path: str, is_tree: bool = False) -> None:
        """Call it before the write."""
        if _is_stored(path):
            self.separate_from_others(path, is_tree)
            self.login_writes.add(path, is_tree)

    def separate_from_others(self, path: str, is_tree: bool) -> None:
        """A login is about to change `path`, and must not get the credit for what is there."""
        is_folder = os.path.isdir(f"{self.upper}{path}")
        if not self.record_others or "/.git/" in path or (is_folder and not is_tree):
            return
        if self.login_writes.covers(path, is_folder):
            return
        others = self.login_writes.others() if is_folder else None
        if self._tracker.has_changed(path, others) if self._tracker else self._is_in_upper(path):
            self.record_others()

    def _is_in_upper(self, path: str) -> bool:
        return os.path.lexists(f"{self.upper}{path}")

    def _login_roots(self) -> list[int]:
        return logins.roots if (logins := self._logins) else []

    def run_alone(
        self,
        runtime: Runtime,
        program: Program,
        network: str,
        cgroup: Cgroup,
        sink: Sink,
        adjust: Callable[[Isolation], Isolation] = lambda same: same,
    ) -> Job:
        """Run in a fresh container, which ends with the command and kills what it left running."""
        isolation = adjust(self._isolation(network, cgroup))
        if self._note and not self._has_shell():
            isolation = replace(isolation, lists_survivors=True)
        is_engine = isolation.nesting == Nesting.CONTAINERS  # Its own programs are not recorded.
        started = runtime.run(runtime.under_init(program), isolation, wrappers=int(not is_engine))

        def clean_up(job: Job) -> None:
            runtime.delete(started.container)
            if self._note and not job.ended_by and (names := job.process_log.survivors()):
                self._note(
                    f"Ended with the command: {one_line(', '.join(names), 200)}. A process can "
                    f"outlive its command only in an image with {SHELL}. Start it as a background "
                    "command instead."
                )

        job = Child(started, sink, clean_up)
        self._alone = {job, *(each for each in self._alone if not each.exited.is_set())}
        job.watch()
        return job

    def run_beside(
        self,
        runtime: Runtime,
        first: Job,
        program: Program,
        network: str,
        cgroup: Cgroup,
        sink: Sink,
    ) -> Job:
        """Run in the container that `run_alone` made for the `first` job."""
        isolation = self._isolation(network, cgroup)
        started = runtime.exec(first.container, runtime.under_init(program), isolation)
        job = Child(started, sink, lambda _: None)
        self._alone = {job, *(each for each in self._alone if not each.exited.is_set())}
        job.watch()
        return job

    def share(self, source: str, other: "Sandbox", target: str) -> None:
        """Note that `source` is mounted at `target` in another sandbox, which must close first.

        Its processes then count among those that write here. Neither path has a link in it.
        """
        still_open = (each for each in self._sharing if each[0].is_open)
        self._sharing = [*still_open, (other, source.rstrip("/"), target)]
        if other.overlay.joiner and self.overlay.joiner:
            other.overlay.joiner.delegate(target, self.overlay.joiner, source)

    def also_writes(self, folder: Path) -> None:
        if folder not in self.other_folders:
            self.other_folders = self.other_folders | {folder: tree_size(folder).bytes}

    def expect_another(self, job: Job) -> None:
        """Prepare for a command like this one, whose changes have just been captured."""
        if container := self._container:
            container.expect_another(job)

    def is_worth_keeping(self) -> bool:
        """Whether the next command is quicker for finding this mount and its container."""
        if self._logins or self.login_writes or not (self._container and self._container.is_fresh):
            return False
        folders, entries, size = [str(self.upper)], 0, 0
        free = {f"{self.upper}{path}" for path in self.overlay.unchanged_copies()}
        for folder in folders:
            with os.scandir(folder) as listing:
                for entry in listing:
                    entries += entry.path not in free
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    elif entry.path not in free:
                        size += entry.stat(follow_symlinks=False).st_size
                    if entries > _SMALL_ENTRIES or size > _SMALL_BYTES or len(entry.path) > 2048:
                        return False
        return True

    def uncounted_bytes(self) -> int:
        """What the upper folder holds beyond the environment's own files that it replaces."""
        size = tree_size(self.upper).bytes - self.overlay.copied_bytes
        if size > _SMALL_BYTES and self.counted_layers:
            size -= replaced_bytes(self.upper, self._store.view(self.counted_layers, cached=True))
        return max(size, 0)

    def may_have_changes(self) -> bool:
        """A quick look, which misses writes through a memory map."""
        return self._tracker is None or self._tracker.may_have_changes()

    def capture(self, *, thorough: bool = False, of_logins: bool = False) -> Path | None:
        """A draft with what changed since the last capture, while the mount stays in use."""
        draft, selection = self._capture(thorough, partial(self._select, of_logins))
        if self._settle_links(draft):
            self._store.discard(draft)
            self.undo_capture()
            draft, _ = self._capture(thorough, lambda: selection)
        return self._unless_empty(draft)

    def _select(self, of_logins: bool) -> Selection | None:
        writes = self.login_writes
        return writes.take(self.open_in_logins()) if of_logins else writes.others()

    def _capture(
        self, thorough: bool, select: Callable[[], Selection | None]
    ) -> tuple[Path, Selection | None]:
        joiner = self.overlay.joiner
        assert joiner, "the overlay has an upper folder"
        tracker = self._tracker = self._tracker or Tracker(self.upper, linked=joiner.linked_inodes)
        with self._new_draft() as draft, self.frozen() as pids, joiner.lock:
            mapped, unchanged = self._mapped_files(pids), self.overlay.unchanged_copies()
            mapped |= {
                source + path.removeprefix(target)
                for _, source, target in self._sharing
                for path in mapped
                if f"{path}/".startswith(f"{target}/")
            }
            selection = select()
            tracker.capture(
                draft,
                thorough=thorough,
                mapped=mapped,
                unchanged=unchanged,
                copier=DeltaWriter(self._store, self.own_layers, draft, has_limit=self.has_limit),
                selection=selection,
            )
        return draft, selection

    def _mapped_files(self, pids: list[int]) -> set[str]:
        if self._nesting < Nesting.MOUNTS:
            return process_tree.mapped_files(pids)
        device = self.overlay.path.stat().st_dev
        return {place.path for place in mapped_places(pids) if place.device == device}

    def _settle_links(self, changes: Path) -> bool:
        """Returns whether that has added to the upper folder."""
        if not (joiner := self.overlay.joiner):
            return False
        with suppress(OSError, RecursionError):  # Such as for a path that is too long.
            return joiner.recount(changes, self._room, self._note)
        return False

    @contextmanager
    def frozen(self) -> Iterator[list[int]]:
        """Stop every process that can write to the mount, and yield them."""
        with self._freezing:
            alone, container, logins = self._roots_alone(), self._container, self._logins
            with (
                container.frozen(alone) if container else process_tree.frozen(alone) as pids,
                logins.frozen([]) if logins else nullcontext(list[int]()) as more,
            ):
                # A call whose path was noted must be made before that path is taken.
                process_tree.await_system_calls(more, _SYSTEM_CALL_SECONDS)
                yield [*pids, *more]

    def undo_capture(self) -> None:
        """The last capture was not kept, so the next one must take its changes too."""
        if self._tracker:
            self._tracker.undo()

    def close(self) -> Path | None:
        """End every process, unmount, and return a draft with what has not been captured."""
        self._end_processes()
        try:
            self._settle_links(self.upper)
        finally:
            self.overlay.close()
        if self._tracker is None:
            return self._unless_empty(self.upper)
        try:
            with self._new_draft() as draft:
                self._tracker.move_changes(draft)
            return self._unless_empty(draft)
        finally:
            self._release()

    def abandon(self) -> None:
        if self._container and self._container.is_fresh:
            # It runs nothing, so nobody need wait for its end.
            container, self._container = self._container, None
            run_in_pool(container.close)
        self._end_processes()
        self.overlay.close()
        self._release()

    def _end_processes(self) -> None:
        self.is_open = False
        on_close, self.on_close = self.on_close, None
        if on_close:
            on_close()
        for job in list(self._alone):
            job.kill(EndedBy.STOP)
            job.exited.wait()
        for container in filter(None, (self._container, self._logins)):
            container.close()
        self.login_writes.added.set()  # For whoever waits for more.

    @contextmanager
    def _new_draft(self) -> Iterator[Path]:
        draft = self._store.make_draft()
        try:
            yield draft
        except BaseException:
            self._store.discard(draft)
            self.undo_capture()
            raise

    def _roots_alone(self) -> list[int]:
        jobs = [*self._alone, *(job for other, _, _ in self._sharing for job in other.jobs)]
        return [job.pid for job in dict.fromkeys(jobs) if not job.exited.is_set()]

    def _has_shell(self) -> bool:
        try:
            os.close(self.overlay.root.open(SHELL, os.O_PATH))
        except OSError:
            return False
        return True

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

    def _isolation(self, network: str, cgroup: Cgroup) -> Isolation:
        return Isolation(
            self.overlay.path,
            network,
            self._is_in_lower_layer,
            cgroup.entries(),
            self._note,
            cgroup.user_namespace,
            has_writable_mounts=bool(self._writable),
            # Only root's worker has mounts made for it, which map ids to the folder's owner.
            may_write_as_root=any(callable(bind.source) for bind in self._writable),
            adopt=cgroup.adopt,
            joiner=self.overlay.joiner,
            settings=self.settings,
            nesting=self._nesting,
        )

    def _is_in_lower_layer(self, path: str) -> bool:
        return bool(self.overlay.joiner and self.overlay.joiner.is_in_lower_layer(path))


def _is_stored(path: str) -> bool:
    """Not a pipe, a device or a file without a name."""
    is_elsewhere = path.startswith(("/dev/", "/proc/")) or path.endswith(" (deleted)")
    return path.startswith("/") and not is_elsewhere
