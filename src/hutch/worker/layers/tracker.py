"""Making layers from an upper folder that is still in use.

inotify says which folders to scan, and a comparison with the last scan says what to copy.
"""

import hashlib
import os
import stat
import struct
import time
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hutch.worker.layers.copier import Copier
from hutch.worker.layers.selection import Selection
from hutch.worker.layers.view import is_opaque, is_whiteout, make_opaque, make_whiteout
from hutch.worker.system import linux

_EVENT = struct.Struct("iIII")
_MODIFY, _OVERFLOW, _WATCH_REMOVED = 0x2, 0x4000, 0x8000
_WATCHED = 0xFCE | 0x02000000  # Every event that a change causes; and follow no link.
_TICK_NANOSECONDS = 20_000_000
"""A file that changed this recently can change again and keep its times."""
_MAX_RECENT_BYTES = 1 << 20
_PIECE_BYTES = 1 << 17

Signature = tuple[int, ...]
"""A file's inode, link count and status, and a digest of its contents if those may miss a write."""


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

    def mark_tree(self) -> None:
        pending = [self]
        for folder in pending:
            folder.mark()
            pending += (each for each in folder.entries.values() if isinstance(each, _Folder))


@dataclass
class _Capture:
    layer: Path
    thorough: bool
    moves: bool
    mapped: Collection[str]
    copier: Copier = field(default_factory=Copier)
    folders: dict[str, tuple[os.stat_result, bool]] = field(default_factory=dict)
    """Those that were visited, and whether their own attributes changed."""
    taken: set[str] = field(default_factory=set)
    missing_names: Counter[int] = field(default_factory=Counter)
    """For each inode that was taken, how many of its hard links were not."""
    unlinked: set[int] = field(default_factory=set)
    """The inodes that lost one of several names, through which they may have been written."""
    selection: Selection | None = None
    postponed: set[_Folder] = field(default_factory=set)
    """The folders with entries that the selection leaves to a later capture."""
    not_entered: set[_Folder] = field(default_factory=set)
    outdated: set[_Folder] = field(default_factory=set)
    """Those among such entries, which may have been removed or replaced."""
    passed: dict[str, _Folder] = field(default_factory=dict)
    """The folders that are taken only if something in them is."""
    listed_links: Collection[int] = ()
    """The inodes with several names, of which the selection lists one. That stands for all."""
    incomplete: Collection[int] = ()
    """The inodes whose other names must be taken, whatever the selection."""

    def enters(self, folder: str) -> bool:
        return not self.selection or bool(self.incomplete) or self.selection.enters(folder)

    def takes(self, path: str, inode: int | None = None) -> bool:
        if not self.selection or inode in self.incomplete:
            return True
        if inode in self.listed_links:
            return not self.selection.is_inverted
        return self.selection.takes(path)

    def note_gone(self, old: "_Folder | Signature | None") -> None:
        pending = [old]
        for each in pending:
            if isinstance(each, _Folder):
                pending += each.entries.values()
            elif each and len(each) > 1 and each[1] > 1:
                self.unlinked.add(each[0])


class Tracker:
    def __init__(
        self, upper: Path, *, is_overlay: bool = True, linked: set[int] | None = None
    ) -> None:
        """Without `is_overlay` it is a plain folder, in which being opaque hides nothing.

        The caller adds to `linked` each inode that gets a further name, even for a moment.
        """
        self._linked_inodes = set[int]() if linked is None else linked
        self._is_overlay = is_overlay
        self._upper = str(upper)
        self._top = _Folder(None)
        self._watches: dict[int, tuple[_Folder, str]] = {}
        """A folder, and the name of one of its files unless the watch is on the folder itself."""
        self._mapped: Collection[str] = ()
        self._scan_all = False
        self._undo_log: list[tuple[_Folder, dict[str, _Folder | Signature], Signature]] = []
        self._inotify: int | None = None
        # Earlier kernels report a write through an overlay to no watcher of its upper folder.
        if linux.kernel_version() >= (6, 5):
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

    def has_changed(self, path: str, selection: Selection | None) -> bool:
        """Whether a selected file at or below `path` seems to differ from the last capture."""
        old: _Folder | Signature | None = self._top
        for name in path.split("/")[1:]:
            old = old.entries.get(name) if isinstance(old, _Folder) else None
        pending = [(path, old)]
        for where, old in pending:
            if selection and not selection.enters(where):
                continue
            status = names = None
            with suppress(OSError):
                status = os.lstat(self._upper + where)
                names = os.listdir(self._upper + where) if stat.S_ISDIR(status.st_mode) else None
            if names is not None:
                entries = old.entries if isinstance(old, _Folder) else {}
                pending += ((f"{where}/{name}", entries.get(name)) for name in names)
            elif not selection or selection.takes(where):
                new = _signature(status) if status else None
                if new != (old[: len(new)] if new and isinstance(old, tuple) else old):
                    return True
        return False

    def capture(
        self,
        layer: Path,
        *,
        thorough: bool = False,
        mapped: Collection[str] = (),
        unchanged: Collection[str] = (),
        copier: Copier | None = None,
        selection: Selection | None = None,
    ) -> None:
        """Fill `layer` with what changed since the last capture. Writers must be frozen.

        A write through a memory map raises no event, and often changes no time. So the files that
        are `mapped` for writing, given as `/path`, are compared by their contents next time.
        The `unchanged` files are known to be as in the lower layers. Changes outside the
        `selection` are left to a later capture.
        """
        self._read_events()
        for path in (*self._mapped, *mapped):
            self._mark_folder_of(path)
        self._mapped = mapped
        thorough |= self._scan_all
        capture = _Capture(layer, thorough, False, mapped, copier or Copier(), taken={*unchanged})
        if selection:
            capture.selection, capture.listed_links = selection, self._linked(selection.paths)
        self._fill(capture)

    def move_changes(self, layer: Path) -> None:
        """The last capture, after unmounting. It moves files out of the upper folder."""
        self._read_events()
        self._fill(_Capture(layer, True, True, ()))

    def _fill(self, capture: _Capture) -> None:
        self._scan_all, self._undo_log = False, []
        self._scan(capture)
        # A layer must hold all names of a file, but only the folder of one raises an event.
        if not capture.moves and (inodes := {*+capture.missing_names, *capture.unlinked}):
            self._forget_names(inodes, capture.taken)
            capture.thorough, capture.incomplete = False, inodes
            self._scan(capture)
        for path in sorted(capture.folders, key=len, reverse=True):
            status, changed = capture.folders[path]
            if (
                changed
                and (passed := capture.passed.get(path))
                and _is_bare(f"{capture.layer}{path}")
            ):
                passed.attributes, changed = (), False
                passed.mark()
            if changed or os.listdir(f"{capture.layer}{path}"):
                capture.copier.copy_attributes(self._upper + path, f"{capture.layer}{path}", status)
            else:
                os.rmdir(f"{capture.layer}{path}")

    def _scan(self, capture: _Capture) -> None:
        pending, capture.outdated = [(self._top, "")], set()
        while pending:
            folder, path = pending.pop()
            below = {each for each in folder.stale_below if folder.entries.get(each.name) is each}
            if folder.stale or capture.thorough:
                below |= self._compare(folder, path, capture)
            folder.stale, folder.stale_below = False, set()
            for child in below:
                if folder.entries.get(child.name) is child:
                    where = f"{path}/{child.name}"
                    if child in capture.outdated or not capture.enters(where):
                        capture.not_entered.add(child)
                        continue
                    if capture.selection and capture.selection.only_passes(where):
                        capture.passed[where] = child
                    if where not in capture.folders:
                        with suppress(FileExistsError):
                            os.mkdir(f"{capture.layer}{where}")
                        status = os.lstat(self._upper + where)
                        capture.folders[where] = status, child.attributes != _attributes(status)
                        self._undo_log.append((child, child.entries, child.attributes))
                        child.attributes = _attributes(status)
                    pending.append((child, where))
        for folder in capture.postponed:
            folder.mark()
        for folder in capture.not_entered:
            (folder.mark_tree if capture.thorough else folder.mark)()

    def _linked(self, paths: Collection[str]) -> set[int]:
        inodes = set()
        for path in paths:
            with suppress(OSError):
                status = os.lstat(self._upper + path)
                if status.st_nlink > 1 and stat.S_ISREG(status.st_mode):
                    inodes.add(status.st_ino)
        return inodes

    def _compare(self, folder: _Folder, path: str, capture: _Capture) -> set[_Folder]:
        """Take one folder's changed files, and return the folders in it that need a scan."""
        if not capture.moves:
            self._watch(folder, self._upper + path)
        self._undo_log.append((folder, folder.entries, folder.attributes))
        before, folder.entries = dict(folder.entries), {}
        below = set()

        def postpone(name: str, old: _Folder | Signature | None) -> None:
            capture.postponed.add(folder)
            if old is not None:
                folder.entries[name] = old
            if isinstance(old, _Folder):
                capture.outdated.add(old)

        with os.scandir(self._upper + path) as listing:
            entries = [(entry, entry.stat(follow_symlinks=False)) for entry in listing]
        for entry, status in entries:
            old, where = before.pop(entry.name, None), f"{path}/{entry.name}"
            is_folder = stat.S_ISDIR(status.st_mode)
            if not (capture.enters(where) if is_folder else capture.takes(where, status.st_ino)):
                postpone(entry.name, old)
                if capture.thorough and isinstance(old, _Folder):
                    capture.not_entered.add(old)
                continue
            if not is_folder:
                if not capture.moves:
                    self._watch_if_linked(folder, entry, status)
                folder.entries[entry.name] = self._compare_file(where, status, old, capture)
                continue
            identity = status.st_ino, self._is_overlay and is_opaque(entry.path)
            if not isinstance(old, _Folder) or old.identity != identity:
                capture.note_gone(old)
                destination = f"{capture.layer}{where}"
                if capture.moves:
                    os.rename(entry.path, destination)
                else:
                    os.mkdir(destination)
                if old is not None or identity[1]:
                    make_opaque(destination)
                if capture.moves:
                    continue
                old = _Folder(folder, identity, name=entry.name)
            folder.entries[entry.name] = old
            if capture.thorough or old.attributes != _attributes(status):
                below.add(old)
        for name, old in before.items():
            if not capture.takes(f"{path}/{name}"):
                postpone(name, old)
                continue
            capture.note_gone(old)
            make_whiteout(f"{capture.layer}{path}/{name}")
        return below

    def _compare_file(
        self, path: str, status: os.stat_result, old: _Folder | Signature | None, capture: _Capture
    ) -> Signature:
        """Take anything but a folder, if it changed. Returns its new signature."""
        source, signature = self._upper + path, _signature(status)
        is_same = isinstance(old, tuple) and old[: len(signature)] == signature
        old_digest = old[len(signature) :] if isinstance(old, tuple) and is_same else ()
        is_unsure = (
            stat.S_ISREG(status.st_mode)
            and not capture.moves
            and (path in capture.mapped or _is_recent(status))
        )
        digest = (_digest(source, status.st_size),) if is_unsure or old_digest else ()
        if (not is_same or old_digest not in ((), digest)) and path not in capture.taken:
            capture.taken.add(path)
            if isinstance(old, _Folder) or (old and old[0] != status.st_ino):
                capture.note_gone(old)
            if capture.moves and not is_whiteout(status):
                os.rename(source, f"{capture.layer}{path}")
            else:
                capture.copier.copy(source, f"{capture.layer}{path}", status)
            if status.st_nlink > 1 and not is_whiteout(status):
                missing = capture.missing_names.get(status.st_ino, status.st_nlink)
                capture.missing_names[status.st_ino] = missing - 1
        return signature + digest if is_unsure else signature

    def _forget_names(self, inodes: set[int], taken: set[str]) -> None:
        """Make the next scan take every name of these files."""
        pending = [(self._top, "")]
        for folder, path in pending:
            for name, entry in folder.entries.items():
                if isinstance(entry, _Folder):
                    pending.append((entry, f"{path}/{name}"))
                elif entry and entry[0] in inodes and f"{path}/{name}" not in taken:
                    folder.entries[name] = entry[:2]
                    folder.mark()

    def _mark_folder_of(self, path: str) -> None:
        folder = self._top
        for name in path.split("/")[1:-1]:
            if not isinstance(entry := folder.entries.get(name), _Folder):
                return
            folder = entry
        folder.mark()

    def _watch_if_linked(
        self, folder: _Folder, file: os.DirEntry[str], status: os.stat_result
    ) -> None:
        """overlayfs reports a write under the first name that it knew, even once that is gone."""
        if status.st_ino in self._linked_inodes or (
            status.st_nlink > 1 and not is_whiteout(status)
        ):
            self._linked_inodes.add(status.st_ino)
            self._watch(folder, file.path, file.name)

    def _watch(self, folder: _Folder, path: str, name: str = "") -> None:
        if self._inotify is not None:
            try:
                watch = linux.call("inotify_add_watch", self._inotify, os.fsencode(path), _WATCHED)
                self._watches[watch] = folder, name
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
                    if mask & _WATCH_REMOVED:
                        self._watches.pop(watch, None)
                    elif watch in self._watches:
                        folder, name = self._watches[watch]
                        folder.mark()
                        name = name or os.fsdecode(events[offset - length : offset].rstrip(b"\0"))
                        # Two writes within one tick of the clock leave the same signature.
                        if mask & _MODIFY and isinstance(old := folder.entries.get(name), tuple):
                            folder.entries[name] = old[:2]


def _is_bare(folder: str) -> bool:
    return not (os.listdir(folder) or is_opaque(folder))


def _signature(status: os.stat_result) -> Signature:
    if is_whiteout(status):
        return (0,)  # Whiteouts share one inode, whose times move with each new one.
    return status.st_ino, status.st_nlink, status.st_size, *_attributes(status)


def _attributes(status: os.stat_result) -> Signature:
    return status.st_mode, status.st_uid, status.st_gid, status.st_mtime_ns, status.st_ctime_ns


def _is_recent(status: os.stat_result) -> bool:
    is_small = status.st_size <= _MAX_RECENT_BYTES
    return is_small and time.time_ns() - status.st_ctime_ns < _TICK_NANOSECONDS


def _digest(path: str, size: int) -> int:
    """Holes are skipped, since a database may map a huge file that is mostly empty."""
    digest, position = hashlib.sha256(), 0
    with linux.descriptor(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)) as file:
        if size <= _PIECE_BYTES:
            return int.from_bytes(hashlib.sha256(os.read(file, size)).digest())
        while True:
            try:
                position = os.lseek(file, position, os.SEEK_DATA)
            except OSError:
                break
            if not (piece := os.pread(file, _PIECE_BYTES, position)):
                break
            digest.update(position.to_bytes(8) + piece)
            position += len(piece)
    return int.from_bytes(digest.digest())
