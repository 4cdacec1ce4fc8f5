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

from hutch.errors import InvalidInput, NotFound
from hutch.wire.frames import CHUNK
from hutch.worker.layers.root import FOLDER, Root, explained
from hutch.worker.layers.view import is_opaque, is_whiteout
from hutch.worker.system.linux import descriptor


def extract(root: Root, source: IO[bytes], place: Callable[[str], str]) -> None:
    """Write each entry to the path that `place` gives for its name."""
    try:
        with tarfile.open(fileobj=source, mode="r|") as archive:
            for entry in archive:
                path = place(entry.name)
                with explained(path):
                    if entry.isdir():
                        root.make_folders(path)
                    elif entry.issym():
                        root.symlink(path, entry.linkname)
                    elif entry.islnk():
                        with root.reader(place(entry.linkname)) as first:
                            _write(root, path, first, entry)
                    elif entry.isfile() and (contents := archive.extractfile(entry)):
                        _write(root, path, contents, entry)
    except tarfile.TarError as error:
        raise InvalidInput(f"the archive is damaged: {error}") from None


def extract_into(root: Root, source: IO[bytes], folder: str) -> None:
    extract(root, source, lambda name: posixpath.join(folder, name))


def _write(root: Root, path: str, contents: IO[bytes], entry: tarfile.TarInfo) -> None:
    if root.is_folder(path):
        raise InvalidInput(f"{path} is a folder, and cannot be replaced by a file")
    root.write(path, iter(partial(contents.read, CHUNK), b""), entry.mode)


def pack(root: Root, path: str, sink: IO[bytes]) -> None:
    """Archive a file or folder under the name `top`. Only a link that `path` names is followed."""
    with explained(path), descriptor(root.open(path, os.O_PATH)) as top:
        pending = [("top", path, os.fstat(top))]
    with tarfile.open(fileobj=sink, mode="w|") as archive:
        while pending:
            name, path, status = pending.pop()
            entry = tarfile.TarInfo(name)
            entry.mode, entry.mtime = stat.S_IMODE(status.st_mode), status.st_mtime
            with explained(path):
                if stat.S_ISREG(status.st_mode):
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


def listing(root: Root, path: str) -> dict[str, os.stat_result]:
    with descriptor(root.open(path, FOLDER)) as folder, os.scandir(folder) as entries:
        return {entry.name: entry.stat(follow_symlinks=False) for entry in entries}


def apply_layer(root: Root, layer: Path) -> None:
    """Make a layer's changes in a root."""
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
                with open(source, "rb") as contents:
                    root.write(path, iter(partial(contents.read, CHUNK), b""), status.st_mode)
