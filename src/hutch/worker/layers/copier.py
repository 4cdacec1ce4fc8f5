"""Copying between layers, with owners, modes, times, holes and hard links kept."""

import errno
import fcntl
import os
import stat
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from hutch.worker.layers import deltas
from hutch.worker.layers.store import LayerStore, Stack
from hutch.worker.layers.view import Found, View, is_opaque, is_whiteout, make_opaque, make_whiteout
from hutch.worker.system.linux import descriptor

_FICLONE = 0x40049409
_PRIVATE, _ESCAPED = "user.overlay.", "user.overlay.overlay."
"""The prefixes of overlayfs's own attributes, and of those that a program set under that name."""


class Copier:
    """Files that are one file in the source are one file in the copy. A delta becomes whole."""

    def __init__(self) -> None:
        self._copies: dict[int, str] = {}

    def copy(self, source: str, target: str, status: os.stat_result) -> None:
        """Copy anything but a folder."""
        if is_whiteout(status):
            make_whiteout(target)
            return
        if status.st_nlink > 1 and self._copies.setdefault(status.st_ino, target) != target:
            os.link(self._copies[status.st_ino], target, follow_symlinks=False)
            return
        if stat.S_ISLNK(status.st_mode):
            os.symlink(os.readlink(source), target)
        elif not stat.S_ISREG(status.st_mode):
            os.mknod(target, status.st_mode, status.st_rdev)
        else:
            self.copy_contents(source, target, status)
        self.copy_attributes(source, target, status)

    def copy_contents(self, source: str, target: str, status: os.stat_result) -> None:
        if deltas.is_delta(source, status):
            _assemble(source, target)
        else:
            copy_bytes(source, target, status.st_size)

    def copy_attributes(self, source: str, target: str, status: os.stat_result) -> None:
        copy_attributes(source, target, status)


class DeltaKeeper(Copier):
    """For a copy into a draft in which each file has the path that it had."""

    def __init__(self, draft: Path) -> None:
        super().__init__()
        self._draft = draft

    def copy_contents(self, source: str, target: str, status: os.stat_result) -> None:
        copy_bytes(source, target, status.st_size)
        if deltas.is_delta(source, status):
            deltas.count_one_more(self._draft)
            deltas.mark_delta(target)


def copy_attributes(source: str, target: str, status: os.stat_result) -> None:
    copy_permissions(source, target, status)
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)


def copy_permissions(source: str, target: str, status: os.stat_result) -> None:
    """The owner, the mode and the extended attributes."""
    os.lchown(target, status.st_uid, status.st_gid)  # First, since it clears capabilities.
    if not stat.S_ISLNK(status.st_mode):
        os.chmod(target, stat.S_IMODE(status.st_mode))
        for name, value in extended_attributes(source).items():
            try:
                os.setxattr(target, name, value, follow_symlinks=False)
            except OSError as error:
                # Such as a label of the machine's security module, which the copy has already.
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise


def extended_attributes(path: str) -> dict[str, bytes]:
    """Those that a program inside can see."""
    found = {}
    with suppress(OSError):
        for name in os.listxattr(path, follow_symlinks=False):
            if name.startswith(_ESCAPED) or not name.startswith(_PRIVATE):
                with suppress(OSError):
                    found[name] = os.getxattr(path, name, follow_symlinks=False)
    return found


def _assemble(source: str, target: str) -> None:
    with deltas.Contents(source) as contents:
        *later, whole = contents.versions
        copy_bytes(whole.source, target, whole.size)
        with descriptor(os.open(target, os.O_WRONLY)) as file:
            for version in reversed(later):
                os.ftruncate(file, version.size)
                for start, end, offset in version.pieces(0, version.size):
                    os.lseek(file, start, os.SEEK_SET)
                    deltas.copy_range(version.file, offset, file, end - start)


def copy_bytes(source: str, target: str, size: int) -> None:
    with (
        descriptor(os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)) as reading,
        descriptor(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)) as writing,
    ):
        with suppress(OSError):
            fcntl.ioctl(writing, _FICLONE, reading)
            return
        position = 0
        while position < size:
            try:
                position = os.lseek(reading, position, os.SEEK_DATA)
            except OSError as error:
                if error.errno != errno.ENXIO:
                    raise
                break
            length = min(os.lseek(reading, position, os.SEEK_HOLE), size) - position
            os.lseek(writing, position, os.SEEK_SET)
            if length <= 0 or not (copied := os.sendfile(writing, reading, position, length)):
                break
            position += copied
        if position != size:
            os.ftruncate(writing, size)


def merge(
    layers: Sequence[Path],
    target: Path,
    only: Sequence[str] | None = None,
    *,
    below: View | None = None,
    copier: Copier | None = None,
) -> None:
    """Fill `target` with one layer that has the effect of several, given from the bottom up.

    With `only`, just those paths and what is below them are taken. Given what lies `below`
    the layers, whiteouts that hide nothing are left out.
    """
    copier = copier or Copier()
    pending = [("", [str(layer) for layer in reversed(layers)], only is None)]
    folders: list[tuple[str, str, os.stat_result]] = []
    while pending:
        folder, sources, wanted = pending.pop()
        versions: dict[str, list[os.DirEntry[str]]] = {}
        for source in sources:
            with os.scandir(source) as listing:
                for entry in listing:
                    versions.setdefault(entry.name, []).append(entry)
        for name, entries in versions.items():
            path, top = folder + name, entries[0]
            whole = wanted or path in (only or ())
            destination = f"{target}/{path}"
            if not top.is_dir(follow_symlinks=False):
                status = top.stat(follow_symlinks=False)
                if whole and not (below and is_whiteout(status) and not below.find(path)):
                    copier.copy(top.path, destination, status)
            elif whole or any(each.startswith(f"{path}/") for each in only or ()):
                parts, hides_lower = _folder_parts(entries)
                os.mkdir(destination)
                if hides_lower and whole:
                    make_opaque(destination)
                folders.append((top.path, destination, top.stat(follow_symlinks=False)))
                pending.append((f"{path}/", parts, whole))
    # Last, since filling a folder changes its time.
    for source, destination, status in folders:
        copy_attributes(source, destination, status)


def copy_files(view: View, files: Mapping[str, Found], target: Path) -> list[str]:
    """Fill an empty layer with these files of a stack. Returns the folders above them, in order."""
    folders = make_folders(files, target)
    copier, first_names = Copier(), dict[str, str]()
    for path, (source, status) in files.items():
        if (first := first_names.setdefault(source, path)) == path:
            copier.copy(source, str(target / path), status)
        else:
            os.link(target / first, target / path, follow_symlinks=False)
    copy_folder_attributes(view, folders, target)
    return folders


def make_folders(files: Iterable[str], target: Path) -> list[str]:
    """Make the folders above these files in an empty layer, and return them in order."""
    folders = sorted({str(above) for path in files for above in Path(path).parents[:-1]})
    for path in folders:
        os.mkdir(target / path)
    return folders


def copy_folder_attributes(view: View, folders: Iterable[str], target: Path) -> None:
    for path in folders:
        if found := view.find(path):
            copy_attributes(found.source, str(target / path), found.status)


def extract(store: LayerStore, layers: Stack, paths: Sequence[str]) -> Stack:
    """What these layers hold at and below these absolute paths, as one layer or none."""
    with store.draft() as draft:
        merge([store.path(layer) for layer in layers], draft, [path.strip("/") for path in paths])
        return (store.seal(draft),) if any(draft.iterdir()) else ()


def _folder_parts(entries: list[os.DirEntry[str]]) -> tuple[list[str], bool]:
    parts: list[str] = []
    for entry in entries:
        if not entry.is_dir(follow_symlinks=False):
            return parts, True
        parts.append(entry.path)
        if is_opaque(entry.path):
            return parts, True
    return parts, False
