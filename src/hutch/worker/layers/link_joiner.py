"""Copying a linked file up with all of its names, just before overlayfs would copy up one."""

import errno
import os
import posixpath
import secrets
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from hutch.core.text import path_text
from hutch.worker.layers.link_index import Group, all_links
from hutch.worker.layers.root import FOLDER, SAME_MOUNT, Root
from hutch.worker.layers.store import LayerStore, Stack
from hutch.worker.layers.view import Found, View, changes_in
from hutch.worker.system import linux
from hutch.worker.system.disk import tree_size
from hutch.worker.system.mount_table import MountTable
from hutch.worker.system.reserve import Space


class LinkJoiner:
    """It works through the mount and enters no other, so it leaves read-only paths as they are."""

    def __init__(
        self, store: LayerStore, stack: Stack, upper: Path, mount: Path, root: Root, has_links: bool
    ) -> None:
        self.has_links = has_links
        """Whether the lower layers show any. If so, it must hear of each change to a file."""
        self._layers = [f"{store.folder}/{layer}" for layer in stack]
        self._upper, self._mount, self._root = str(upper), str(mount), root
        self._groups: dict[str, dict[str, Group]] = {}
        self._not_recounted: set[str] = set()
        """The changes of earlier steps that had no room for the copies."""
        self.linked_inodes: set[int] = set()
        """The upper folder's files that have had several names."""
        self._is_closed = False
        self._shared: list[tuple[str, LinkJoiner, str]] = []
        self.lock = threading.Lock()
        """While it is held, no file has only some of its names in the upper folder."""

    def close(self) -> None:
        with self.lock:
            self._is_closed = True

    def delegate(self, target: str, owner: "LinkJoiner", source: str) -> None:
        """What the `owner`'s overlay has at `source` is mounted at `target` in this one."""
        self._shared.insert(0, (target.strip("/"), owner, source.strip("/")))
        self.has_links |= owner.has_links

    def owner_of(self, path: str) -> tuple["LinkJoiner", str]:
        """The joiner of the overlay that holds a path, and the path there."""
        for target, owner, source in self._shared:
            if f"{path}/".startswith(f"{target}/"):
                return owner, (source + path.removeprefix(target)).lstrip("/")
        return self, path

    def is_in_lower_layer(self, folder: str) -> bool:
        owner, folder = self.owner_of(folder)
        parts = View([*owner._layers, owner._upper]).folders(folder)
        return any(not part.startswith(f"{owner._upper}/") for part in parts)

    def join(self, file: int) -> None:
        """Call it before a change to this file, which may be open in a container's mount."""
        status = os.fstat(file)
        if self.has_links and _is_linked(status):
            owner, path = self.owner_of(self._path(file))
            owner._join(path)

    def prepare_link(self, file: int) -> None:
        """Call it after `join`, before this file gets another name.

        A name that was looked up in a lower layer keeps that inode number after a copy-up, and a
        new name shows the copy's. `cp` would take them for two files, and empty both.
        """
        owner, path = self.owner_of(self._path(file))
        owner._prepare_link(path, status := os.fstat(file))
        owner.linked_inodes.add(status.st_ino)  # For a file that has no name yet.
        owner.note_linked(path)

    def note_linked(self, path: str) -> None:
        with suppress(OSError):
            self.linked_inodes.add(os.lstat(f"{self._upper}/{path}").st_ino)

    def _prepare_link(self, path: str, status: os.stat_result) -> None:
        with self.lock:
            with suppress(FileNotFoundError, NotADirectoryError):
                if os.lstat(f"{self._upper}/{path}").st_ino == status.st_ino:
                    return
            if not (self._is_closed or stat.S_ISDIR(status.st_mode)):
                with self._place(path) as place:
                    if place:
                        _renew_name(*place)

    def path_of(self, pid: int, path: str) -> str | None:
        """A path of a process with mounts of its own, as the overlay has it. None if elsewhere."""
        place = MountTable(pid).locate(path)
        return place.path if place and place.device == os.stat(self._mount).st_dev else None

    def reopen(self, pid: int, file: int) -> int | None:
        """A file of such a process, opened under the name that the overlay has for it."""
        path = self.path_of(pid, os.readlink(f"/proc/self/fd/{file}"))
        with self.lock:
            if path is None or self._is_closed:
                return None
            return self._root.open(path, os.O_PATH | os.O_NOFOLLOW)

    def join_below(self, folder: str) -> None:
        owner, folder = self.owner_of(folder)
        for path, (_, status) in View(owner._layers).walk(folder) if owner.has_links else ():
            if _is_linked(status):
                owner._join(path)

    def _left_behind(self, changes: Path) -> Iterator[tuple[Group, Found]]:
        """The remaining names of each lower file that has lost another to these `changes`.

        They are the upper folder, or a copy of a part of it.
        """
        below, now = View(self._layers), View([*self._layers, self._upper])
        seen = set()
        for path, kind, is_folder in changes_in(changes, below) if self.has_links else ():
            if kind == "added" or path in self._not_recounted or not (top := below.find(path)):
                continue
            for name, old in below.walk(path) if is_folder else [(path, top)]:
                if _is_linked(old.status) and old.status.st_ino not in seen:
                    remaining = self._names_in(now, name, old)
                    if name not in remaining:
                        seen.add(old.status.st_ino)
                        if remaining:
                            yield remaining, old

    def recount(self, changes: Path, room: int | None, note: Callable[[str], None] | None) -> bool:
        """Copy up the files that are `_left_behind`, since a lower file's link count never falls.

        If there is no room for that, it gives a `note` instead. Returns whether it copied any.
        """
        if not (files := list(self._left_behind(changes))):
            return False
        size, missed = sum(found.status.st_blocks * 512 for _, found in files), []
        has_room = not Space.of(self._upper).lacks_room_for(size) and (
            room is None or size + tree_size(self._upper).bytes <= room
        )
        for names, found in files:
            if not (has_room and self._copy_up(names, found.status)):
                missed.append(names[0])
        if missed:
            self._not_recounted.update(it.path for it in changes_in(changes, View(self._layers)))
        if missed and note:
            note(
                "There was no room to copy hard-linked files such as "
                f"{path_text(f'/{min(missed)}')}, so their deleted names still count in their "
                "link count. Make room, and run `touch -a` on them."
            )
        return any(os.path.lexists(f"{self._upper}/{names[0]}") for names, _ in files)

    def _copy_up(self, names: Group, status: os.stat_result) -> bool:
        """Returns False if there was no room. A file that a mount covers stays as it is."""
        try:
            if len(names) > 1:
                self._join(names[0])
            with self.lock, self._place(names[0]) as place:
                if place and not os.path.lexists(f"{self._upper}/{names[0]}"):
                    times = status.st_atime_ns, status.st_mtime_ns
                    os.utime(place[1], ns=times, dir_fd=place[0], follow_symlinks=False)
        except OSError as error:
            return error.errno not in (errno.ENOSPC, errno.EDQUOT)
        return True

    def _path(self, file: int) -> str:
        return os.readlink(f"/proc/self/fd/{file}").removeprefix(f"{self._mount}/").lstrip("/")

    def _join(self, path: str) -> None:
        with self.lock:
            if self._is_closed or os.path.lexists(f"{self._upper}/{path}"):
                return
            if others := self._other_names(path):
                self._link(path, others)
                self.note_linked(path)

    def _other_names(self, path: str) -> list[str]:
        """Those that nothing has deleted or replaced."""
        view = View([*self._layers, self._upper])
        found = view.find(path)
        if not found or found.source == f"{self._upper}/{path}":
            return []
        return [name for name in self._names_in(view, path, found) if name != path]

    def _names_in(self, view: View, path: str, found: Found) -> list[str]:
        """The names under which `view` shows the file that a lower layer has at `path`."""
        layer = found.source.removesuffix(f"/{path}")
        if layer not in self._groups:
            self._groups[layer] = all_links(layer)
        return [
            name
            for name in self._groups[layer].get(path, ())
            if (other := view.find(name)) and other.source == f"{layer}/{name}"
        ]

    def _link(self, path: str, others: list[str]) -> None:
        with self._place(path) as source:
            if source is None:
                return
            # Folders come first, so that a full disk most likely stops it before any name changes.
            for other in others:
                if not os.path.lexists(f"{self._upper}/{posixpath.dirname(other)}"):
                    with self._place(other) as target:
                        if target:
                            _set_times(target[0], os.fstat(target[0]))
            for other in others:
                with self._place(other) as target:
                    if target:
                        _replace_with_link(*source, *target)

    @contextmanager
    def _place(self, path: str) -> Iterator[tuple[int, str] | None]:
        """A path's folder and name. None if it is gone, or if another mount covers it."""
        above, name = posixpath.split(path)
        with ExitStack() as opened:
            place = None
            try:
                folder = self._root.open(above or ".", FOLDER, SAME_MOUNT)
                opened.callback(os.close, folder)
                os.close(linux.openat2(folder, name, os.O_PATH | os.O_NOFOLLOW, SAME_MOUNT))
                place = folder, name
            except OSError as error:
                if error.errno not in (errno.EXDEV, errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                    raise
            yield place


def _is_linked(status: os.stat_result) -> bool:
    return status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode)


def _renew_name(folder: int, name: str) -> None:
    """overlayfs forgets a name only when it is removed, and cannot rename a file onto itself."""
    before, temporary = os.fstat(folder), f".hutch-{secrets.token_hex(6)}"
    link = partial(os.link, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
    link(name, temporary)
    try:
        os.unlink(name, dir_fd=folder)
    except OSError:
        os.unlink(temporary, dir_fd=folder)
        raise
    link(temporary, name)  # Unlike a rename, it replaces nothing that was created meanwhile.
    os.unlink(temporary, dir_fd=folder)
    _set_times(folder, before)


def _replace_with_link(source: int, name: str, folder: int, other: str) -> None:
    before, temporary = os.fstat(folder), f".hutch-{secrets.token_hex(6)}"
    os.link(name, temporary, src_dir_fd=source, dst_dir_fd=folder, follow_symlinks=False)
    try:
        os.rename(temporary, other, src_dir_fd=folder, dst_dir_fd=folder)
    except OSError:
        with suppress(OSError):
            os.unlink(temporary, dir_fd=folder)
        raise
    _set_times(folder, before)


def _set_times(folder: int, status: os.stat_result) -> None:
    os.utime(folder, ns=(status.st_atime_ns, status.st_mtime_ns))
