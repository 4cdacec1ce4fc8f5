"""Whole trees into and out of a root."""

import os
import posixpath
import stat
import tarfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

from hutch.errors import InvalidInput, IsAFolder, NotFound
from hutch.wire.frames import CHUNK
from hutch.worker.layers.root import FOLDER, Root, explained
from hutch.worker.layers.view import Found, is_opaque, is_whiteout
from hutch.worker.system.linux import descriptor


def extract(
    root: Root, source: IO[bytes], place: Callable[[str], str], *, like_cp: bool = False
) -> None:
    """Write each entry to the path that `place` gives for its name.

    `like_cp` keeps a file that has other names, so that those get the new contents too.
    """
    written = set()
    try:
        with tarfile.open(fileobj=source, mode="r|") as archive:
            for entry in archive:
                path = place(entry.name)
                with explained(path):
                    if entry.isdir():
                        is_new = like_cp and not root.is_folder(path)
                        root.make_folders(path)
                        if is_new and path:
                            with descriptor(root.open(path, FOLDER)) as folder:
                                os.fchmod(folder, entry.mode & 0o777)
                    elif entry.issym():
                        root.symlink(path, entry.linkname)
                    elif entry.islnk():
                        first = place(entry.linkname)
                        if not (first in written and _link(root, first, path)):
                            with root.reader(first) as original:
                                _write(root, path, original, entry, like_cp=False)
                    elif entry.isfile() and (contents := archive.extractfile(entry)):
                        _write(root, path, contents, entry, like_cp=like_cp)
                        written.add(path)
    except tarfile.TarError as error:
        raise InvalidInput(f"the archive is damaged: {error}") from None


def extract_into(root: Root, source: IO[bytes], folder: str) -> None:
    extract(root, source, lambda name: posixpath.join(folder, name))


def _write(
    root: Root, path: str, contents: IO[bytes], entry: tarfile.TarInfo, *, like_cp: bool
) -> None:
    if root.is_folder(path):
        raise IsAFolder(f"{path} is a folder, and cannot be replaced by a file")
    chunks = iter(partial(contents.read, CHUNK), b"")
    if like_cp and (old := _status(root, path)) and stat.S_ISREG(old.st_mode) and old.st_nlink > 1:
        root.write(path, chunks)
        with descriptor(root.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)) as file:
            os.fchmod(file, entry.mode & 0o777)
    else:
        root.write(path, chunks, entry.mode)


def _link(root: Root, first: str, path: str) -> bool:
    """Give a file that was just written another name. False where it takes a copy."""
    old, status = _status(root, path), _status(root, first)
    if not (status and stat.S_ISREG(status.st_mode)) or root.is_folder(path):
        return False
    if old and os.path.samestat(old, status):
        return True
    if old:
        root.remove(path)
    root.make_folders(posixpath.dirname(path))
    # No link crosses mounts.
    with suppress(OSError), root.parent(first) as (source, name), root.parent(path) as (to, new):
        os.link(name, new, src_dir_fd=source, dst_dir_fd=to, follow_symlinks=False)
        return True
    return False


def _status(root: Root, path: str) -> os.stat_result | None:
    with suppress(OSError):
        return root.status(path, follow_links=False)
    return None


def pack(root: Root, path: str, sink: IO[bytes]) -> None:
    """Archive a file or folder under the name `top`. Only a link that `path` names is followed."""
    with explained(path), descriptor(root.open(path, os.O_PATH)) as top:
        pending = [("top", path, os.fstat(top))]
    first_names: dict[tuple[int, int], str] = {}
    with tarfile.open(fileobj=sink, mode="w|") as archive:
        while pending:
            name, path, status = pending.pop()
            entry = tarfile.TarInfo(name)
            entry.mode, entry.mtime = stat.S_IMODE(status.st_mode), status.st_mtime
            first = name
            # The client may leave out what is in a `.git`, so nothing may refer to that.
            if stat.S_ISREG(status.st_mode) and status.st_nlink > 1 and not _is_in_git(name):
                first = first_names.setdefault((status.st_dev, status.st_ino), name)
            with explained(path):
                if first != name:
                    entry.type, entry.linkname = tarfile.LNKTYPE, first
                    archive.addfile(entry)
                elif stat.S_ISREG(status.st_mode):
                    with root.reader(path) as contents:
                        entry.size = os.fstat(contents.fileno()).st_size
                        archive.addfile(entry, contents)
                elif stat.S_ISLNK(status.st_mode):
                    with root.parent(path) as (folder, link):
                        entry.type = tarfile.SYMTYPE
                        entry.linkname = os.readlink(link, dir_fd=folder)
                    archive.addfile(entry)
                elif stat.S_ISDIR(status.st_mode):
                    entry.type = tarfile.DIRTYPE
                    archive.addfile(entry)
                    pending += [
                        (f"{name}/{child}", posixpath.join(path, child), found)
                        for child, found in listing(root, path).items()
                    ]


def _is_in_git(name: str) -> bool:
    return ".git" in name.lower().split("/")


def listing(root: Root, path: str) -> dict[str, os.stat_result]:
    with descriptor(root.open(path, FOLDER)) as folder, os.scandir(folder) as entries:
        return {entry.name: entry.stat(follow_symlinks=False) for entry in entries}


def apply_layer(root: Root, layer: Path) -> None:
    """Make a layer's changes in a root."""
    first_names: dict[int, str] = {}
    for folder, folders, files in os.walk(layer):
        above = "/" + os.path.relpath(folder, layer)
        for name in sorted([*folders, *files]):
            source, path = os.path.join(folder, name), posixpath.normpath(f"{above}/{name}")
            status = os.lstat(source)
            if is_whiteout(status) or is_opaque(source):
                with suppress(NotFound):
                    root.remove(path)
            if stat.S_ISDIR(status.st_mode):
                with explained(path):
                    root.make_folders(path)
            elif stat.S_ISLNK(status.st_mode):
                root.symlink(path, os.readlink(source))
            elif stat.S_ISREG(status.st_mode):
                first = first_names.setdefault(status.st_ino, path)
                if first != path and _link(root, first, path):
                    continue
                with Found(source, status).open() as contents:
                    root.write(path, iter(partial(contents.read, CHUNK), b""), status.st_mode)
