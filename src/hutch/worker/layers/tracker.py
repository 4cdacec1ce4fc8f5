"""Making layers from an upper folder that is still in use.

inotify says which folders to scan, and a comparison with the last scan says what to copy.
"""

import os
import stat
import struct
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hutch.worker.layers.copier import Copier, copy_attributes
from hutch.worker.layers.view import is_opaque, is_whiteout, make_opaque, make_whiteout
from hutch.worker.system import linux

_EVENT = struct.Struct("iIII")
_MODIFY, _OVERFLOW = 0x2, 0x4000
_WATCHED = 0xFCE | 0x02000000  # Every event that a change causes; and follow no link.

Signature = tuple[int, ...]


@dataclass(eq=False)
class _Folder:
    parent: "_Folder | None"
    identity: Signature = ()
    attributes: Signature = ()
    entries: "dict[str, _Folder | Signature]" = field(default_factory=dict)
    stale: bool = True
    """Its own entries need a scan."""
    stale_below: set["_Folder"] = field(default_factory=set)
    name: str = ""

    def mark(self) -> None:
        self.stale = True
        folder = self
        while folder.parent:
            folder.parent.stale_below.add(folder)
            folder = folder.parent


class Tracker:
    def __init__(self, upper: Path) -> None:
        self._upper = str(upper)
        self._top = _Folder(None)
        self._watches: dict[int, _Folder] = {}
        self._scan_all = False
        self._undo_log: list[tuple[_Folder, dict[str, _Folder | Signature], Signature]] = []
        self._inotify: int | None = None
        with suppress(OSError):
            self._inotify = linux.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)

    def close(self) -> None:
        if self._inotify is not None:
            os.close(self._inotify)
            self._inotify = None

    def undo(self) -> None:
        """Forget the last capture, so that the next one takes its changes too."""
        for folder, entries, attributes in reversed(self._undo_log):
            folder.entries, folder.attributes = entries, attributes
        self._scan_all = True

    def may_have_changes(self) -> bool:
        self._read_events()
        return self._scan_all or self._top.stale or bool(self._top.stale_below)

    def capture(self, layer: Path, *, thorough: bool = False) -> None:
        """Fill `layer` with what changed since the last capture. Writers must be frozen.

        A write through a memory map raises no event, and only a `thorough` scan finds it.
        """
        self._read_events()
        thorough, self._scan_all = thorough or self._scan_all, False
        self._undo_log = []
        copier = Copier()
        pending = [(self._top, "")]
        made: list[tuple[str, os.stat_result, bool]] = []
        while pending:
            folder, path = pending.pop()
            below = {each for each in folder.stale_below if folder.entries.get(each.name) is each}
            if folder.stale or thorough:
                below |= self._compare(folder, path, f"{layer}{path}", copier, thorough)
            folder.stale, folder.stale_below = False, set()
            for child in below:
                if folder.entries.get(child.name) is child:
                    where = f"{path}/{child.name}"
                    os.makedirs(f"{layer}{where}", exist_ok=True)
                    status = os.lstat(self._upper + where)
                    changed = child.attributes != _attributes(status)
                    self._undo_log.append((child, child.entries, child.attributes))
                    child.attributes = _attributes(status)
                    made.append((where, status, changed))
                    pending.append((child, where))
        for where, status, changed in reversed(made):
            if changed or os.listdir(f"{layer}{where}"):
                copy_attributes(self._upper + where, f"{layer}{where}", status)
            else:
                os.rmdir(f"{layer}{where}")

    def _compare(
        self, folder: _Folder, path: str, target: str, copier: Copier, thorough: bool
    ) -> set[_Folder]:
        """Copy one folder's changed files, and return the folders in it that need a scan."""
        self._watch(folder, self._upper + path)
        self._undo_log.append((folder, folder.entries, folder.attributes))
        before, folder.entries = dict(folder.entries), {}
        below = set()
        with os.scandir(self._upper + path) as listing:
            for entry in listing:
                status, old = entry.stat(follow_symlinks=False), before.pop(entry.name, None)
                destination = f"{target}/{entry.name}"
                if not stat.S_ISDIR(status.st_mode):
                    folder.entries[entry.name] = signature = _signature(status)
                    if signature != old:
                        copier.copy(entry.path, destination, status)
                    continue
                identity = status.st_ino, is_opaque(entry.path)
                if not isinstance(old, _Folder) or old.identity != identity:
                    os.mkdir(destination)
                    if old is not None or is_opaque(entry.path):
                        make_opaque(destination)
                    old = _Folder(folder, identity, name=entry.name)
                folder.entries[entry.name] = old
                if thorough or old.attributes != _attributes(status):
                    below.add(old)
        for name in before:
            make_whiteout(f"{target}/{name}")
        return below

    def _watch(self, folder: _Folder, path: str) -> None:
        if self._inotify is not None:
            try:
                watch = linux.call("inotify_add_watch", self._inotify, os.fsencode(path), _WATCHED)
                self._watches[watch] = folder
            except OSError:
                self.close()  # Out of watches: from now on, every scan is thorough.

    def _read_events(self) -> None:
        if self._inotify is None:
            self._scan_all = True
            return
        with suppress(BlockingIOError):
            while events := os.read(self._inotify, 1 << 16):
                offset = 0
                while offset < len(events):
                    watch, mask, _, length = _EVENT.unpack_from(events, offset)
                    offset += _EVENT.size + length
                    self._scan_all |= bool(mask & _OVERFLOW)
                    if folder := self._watches.get(watch):
                        folder.mark()
                        name = os.fsdecode(events[offset - length : offset].rstrip(b"\0"))
                        # Two writes within one tick of the clock leave the same signature.
                        if mask & _MODIFY and isinstance(folder.entries.get(name), tuple):
                            folder.entries[name] = ()


def _signature(status: os.stat_result) -> Signature:
    if is_whiteout(status):
        return (0,)  # Whiteouts share one inode, whose times move with each new one.
    return status.st_ino, status.st_size, status.st_ctime_ns, *_attributes(status)


def _attributes(status: os.stat_result) -> Signature:
    return status.st_mode, status.st_uid, status.st_gid, status.st_mtime_ns
