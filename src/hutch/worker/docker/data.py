"""The engine's images, containers and volumes: a plain folder, and layers that are copies of it.

The engine mounts overlays of its own, whose upper folders cannot lie on the environment's. Their
whiteouts and attributes would mean something else in a layer, so they are stored under other names.
"""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from hutch.core.paths import is_within
from hutch.worker.docker.underlay import DATA_ROOT
from hutch.worker.layers.compaction import Compactor
from hutch.worker.layers.copier import Copier, copy_bytes
from hutch.worker.layers.shrinking import shrink
from hutch.worker.layers.store import LayerStore, Stack, missing_layer
from hutch.worker.layers.tracker import Tracker
from hutch.worker.layers.view import is_whiteout
from hutch.worker.system.mount_table import MountTable, mapped_places

_LIVE, _STORED = "user.overlay.", "user.hutch.overlay."
_WHITEOUT = "user.hutch.whiteout"


class Data:
    def __init__(self, store: LayerStore, stack: Stack) -> None:
        """Fill a new folder from layers, which the current lease must hold."""
        if not store.has(stack):
            raise missing_layer()
        self.stack = stack
        """The layers that have the same files, as of the last capture."""
        self.recorded = stack
        """Those that the environment's last step has."""
        self.folder = store.make_draft()
        self._store = store
        self._tracker = Tracker(self.folder, is_overlay=False)
        self._compactor = Compactor(store)
        self._had_maps = False
        try:
            self._restore()
        except BaseException:
            self.close()
            raise

    def may_have_changes(self, writers: list[int]) -> bool:
        """A quick look, for which nothing need be frozen."""
        return self._tracker.may_have_changes() or self._had_maps or any(self._mapped(writers))

    def capture(self, writers: list[int]) -> Path | None:
        """A draft with what has changed. The `writers` must be frozen."""
        draft, mapped = self._store.make_draft(), set(self._mapped(writers))
        self._had_maps = bool(mapped)
        try:
            self._tracker.capture(draft, mapped=mapped, copier=_Storing())
        except BaseException:
            self.drop(draft)
            raise
        if os.listdir(draft):
            return draft
        self._store.discard(draft)
        return None

    def keep(self, draft: Path, *, has_limit: bool) -> None:
        if shrink(self._store, draft, self.stack, 0, has_limit=has_limit, for_mount=False):
            self.stack = (*self._compactor.shortened(self.stack, 0), self._store.seal(draft))

    def drop(self, draft: Path) -> None:
        """The next capture takes its changes too."""
        self._store.discard(draft)
        self._tracker.undo()

    def close(self) -> None:
        self._compactor.abandon()
        self._store.later(self._tracker.close)
        self._store.discard(self.folder)

    def _restore(self) -> None:
        copier, folders = _Restoring(), []
        for path, (source, status) in self._store.view(self.stack).walk():
            if stat.S_ISDIR(status.st_mode):
                os.mkdir(f"{self.folder}/{path}")
                folders.append((source, f"{self.folder}/{path}", status))
            else:
                copier.copy(source, f"{self.folder}/{path}", status)
        for folder in folders:
            copier.copy_attributes(*folder)
        with self._store.draft() as unused:
            self._tracker.capture(unused, copier=_Skipping())

    def _mapped(self, pids: Iterable[int]) -> Iterator[str]:
        """The files that are mapped for writing, as `/path` in the folder."""
        places = list(mapped_places(pids))
        own = MountTable("self").locate(str(self.folder)) if places else None
        for place in places:
            if place.upper and is_within(place.upper, DATA_ROOT):
                yield place.upper.removeprefix(DATA_ROOT) + place.path
            elif own and place.device == own.device and is_within(place.path, own.path):
                yield place.path.removeprefix(own.path)


class _Storing(Copier):
    def copy(self, source: str, target: str, status: os.stat_result) -> None:
        if is_whiteout(status):
            os.mknod(target)
            os.setxattr(target, _WHITEOUT, b"")
        else:
            super().copy(source, target, status)

    def copy_contents(self, source: str, target: str, status: os.stat_result) -> None:
        copy_bytes(source, target, status.st_size)  # Here anybody can mark a file as a delta.

    def copy_attributes(self, source: str, target: str, status: os.stat_result) -> None:
        super().copy_attributes(source, target, status)
        for name, value in _attributes(source, _LIVE):
            os.setxattr(target, _STORED + name, value, follow_symlinks=False)


class _Restoring(Copier):
    def copy(self, source: str, target: str, status: os.stat_result) -> None:
        if status.st_size == 0 and any(_attributes(source, _WHITEOUT)):
            os.mknod(target, stat.S_IFCHR, 0)
        else:
            super().copy(source, target, status)

    def copy_attributes(self, source: str, target: str, status: os.stat_result) -> None:
        super().copy_attributes(source, target, status)
        for name, value in _attributes(source, _STORED):
            os.removexattr(target, _STORED + name, follow_symlinks=False)
            os.setxattr(target, _LIVE + name, value, follow_symlinks=False)


class _Skipping(Copier):
    """For the first capture, whose files are in the layers already."""

    def copy(self, source: str, target: str, status: os.stat_result) -> None:
        pass

    def copy_attributes(self, source: str, target: str, status: os.stat_result) -> None:
        pass


def _attributes(path: str, prefix: str) -> list[tuple[str, bytes]]:
    """Those with this prefix, and without it."""
    with suppress(OSError):
        return [
            (name.removeprefix(prefix), os.getxattr(path, name, follow_symlinks=False))
            for name in os.listxattr(path, follow_symlinks=False)
            if name.startswith(prefix)
        ]
    return []
