"""Turning an image's layer, an untrusted tar archive, into an overlay layer.

No link is ever followed: an entry's folders are ones that this archive made, or are made for it.
"""

import errno
import os
import posixpath
import tarfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from hutch.errors import Damaged
from hutch.worker.layers.view import make_opaque, make_whiteout
from hutch.worker.system.disk import remove_tree

WHITEOUT = ".wh."
_OPAQUE_MARK = ".wh..wh..opq"
XATTR = "SCHILY.xattr."
_MAX_SYMLINKS = 40
_CHUNK_SIZE = 1 << 20


def unpack_layer(source: IO[bytes], root: Path) -> dict[str, str]:
    """`source` is a plain tar archive that can seek forward. `root` is an empty folder.

    Returns the hard links to files of lower layers, which are not made: each path and its target.
    """
    layer = _Layer(str(root))
    try:
        with tarfile.open(fileobj=source, mode="r:") as archive:
            while entry := archive.next():
                layer.add(entry, archive)
                archive.members.clear()  # type: ignore[attr-defined]
    except (tarfile.TarError, ValueError, OverflowError) as error:
        raise Damaged(f"it is not a sound tar archive: {error}") from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT) or not error.filename:
            raise
        name = os.path.relpath(error.filename, root)
        raise Damaged(f"its entry {name!r} cannot be made: {error.strerror}") from None
    layer.finish()
    return {path[1:]: target[1:] for path, target in layer.lower_links.items()}


class _Layer:
    def __init__(self, root: str) -> None:
        self._root = root
        self._folders: dict[str, tarfile.TarInfo | None] = {"": None}
        self._whiteouts: list[tuple[str, str]] = []
        self.lower_links: dict[str, str] = {}

    def add(self, entry: tarfile.TarInfo, archive: tarfile.TarFile) -> None:
        folder, name = self._locate(entry.name)
        if not name or entry.ischr() or entry.isblk():
            return
        if name.startswith(WHITEOUT):
            self._whiteouts.append((folder, name))
            return
        path = f"{folder}/{name}"
        self.lower_links.pop(path, None)
        if entry.isdir() and path in self._folders:
            self._folders[path] = entry
            return
        try:
            self._make(path, entry, archive)
        except FileExistsError:
            self._remove(path)
            self._make(path, entry, archive)

    def finish(self) -> None:
        # A whiteout hides only what lower layers hold, wherever it comes in the archive.
        for folder, name in self._whiteouts:
            hidden = name.removeprefix(WHITEOUT)
            if folder not in self._folders or hidden in ("", ".", ".."):
                continue
            if name == _OPAQUE_MARK:
                make_opaque(self._root + folder)
            elif f"{folder}/{hidden}" in self._folders:
                make_opaque(f"{self._root}{folder}/{hidden}")
            elif not hidden.startswith(WHITEOUT):
                with suppress(FileExistsError):
                    make_whiteout(f"{self._root}{folder}/{hidden}")
        for path, entry in self._folders.items():
            if entry:
                _set_attributes(self._root + path, entry)

    def _make(self, path: str, entry: tarfile.TarInfo, archive: tarfile.TarFile) -> None:
        real = self._root + path
        if entry.isdir():
            os.mkdir(real)
            self._folders[path] = entry
        elif entry.issym():
            os.symlink(entry.linkname, real)
            _set_owner(real, entry)
            os.utime(real, (entry.mtime, entry.mtime), follow_symlinks=False)
        elif entry.islnk():
            original = "/".join(self._locate(entry.linkname, make=False))
            if not self._has(original):
                self._remove(path)
                self.lower_links[path] = self.lower_links.get(original, original)
            elif original != path:
                os.link(self._root + original, real, follow_symlinks=False)
        elif entry.isfifo():
            os.mkfifo(real)
            _set_attributes(real, entry)
        else:
            file = os.open(real, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            try:
                _copy_contents(entry, archive, file)
                _set_attributes(file, entry)
            finally:
                os.close(file)

    def _has(self, path: str) -> bool:
        return path.rpartition("/")[0] in self._folders and os.path.lexists(self._root + path)

    def _locate(self, name: str, *, make: bool = True) -> tuple[str, str]:
        """An entry's real folder, made if need be, and its name there. `..` stops at the root."""
        folder, _, base = posixpath.normpath(f"/{name.lstrip('/')}").rpartition("/")
        if folder in self._folders:
            return folder, base
        pending, folder, links = folder.split("/")[::-1], "", 0
        while pending:
            part = pending.pop()
            if part == "..":
                folder = folder.rpartition("/")[0]
            elif part in ("", "."):
                continue
            elif (path := f"{folder}/{part}") in self._folders:
                folder = path
            elif os.path.islink(self._root + path):
                if (links := links + 1) > _MAX_SYMLINKS:
                    raise Damaged(f"its entry {name!r} lies behind a loop of links")
                target = os.readlink(self._root + path)
                folder = "" if target.startswith("/") else folder
                pending += target.split("/")[::-1]
            elif not make:
                folder = path
            else:
                os.mkdir(self._root + path, 0o755)
                self._folders[folder := path] = None
        return folder, base

    def _remove(self, path: str) -> None:
        remove_tree(self._root + path)
        if path in self._folders:
            for gone in [each for each in self._folders if f"{each}/".startswith(f"{path}/")]:
                del self._folders[gone]


def _copy_contents(entry: tarfile.TarInfo, archive: tarfile.TarFile, file: int) -> None:
    # The archive is at the entry's data. Only a sparse file needs tarfile's slow reader.
    source = archive.extractfile(entry) if entry.issparse() else archive.fileobj
    assert source
    left = entry.size
    while left > 0:
        chunk = memoryview(source.read(min(left, _CHUNK_SIZE)))
        if not chunk:
            raise tarfile.ReadError("unexpected end of data")
        left -= len(chunk)
        while chunk:
            chunk = chunk[os.write(file, chunk) :]


def _set_attributes(file: str | int, entry: tarfile.TarInfo) -> None:
    _set_owner(file, entry)
    os.chmod(file, entry.mode & 0o7777)
    for header, value in entry.pax_headers.items():
        name = header.removeprefix(XATTR)
        if name != header and is_portable(name):
            with suppress(OSError):
                os.setxattr(file, name, os.fsencode(value))
    os.utime(file, (entry.mtime, entry.mtime))


def is_portable(attribute: str) -> bool:
    """overlayfs's own attributes would let an archive point a folder somewhere else."""
    is_users = attribute.startswith("user.") and not attribute.startswith("user.overlay.")
    return is_users or attribute == "security.capability"


def _set_owner(file: str | int, entry: tarfile.TarInfo) -> None:
    """An owner that no container has becomes root; above 65535 is the machine's own root."""
    uid, gid = (each if 0 < each <= 0xFFFF else 0 for each in (entry.uid, entry.gid))
    if uid or gid:
        try:
            os.chown(file, uid, gid, follow_symlinks=isinstance(file, int))
        except OSError as error:
            if error.errno != errno.EINVAL:  # The user has no subordinate ids.
                raise
