"""Reading a stack without mounting it.

Paths here are relative to the root, with no leading slash. Links are never followed.
"""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

from hutch.core.records import ChangeKind
from hutch.worker.layers.deltas import Header, deltas_in, open_contents

OPAQUE = "user.overlay.opaque"
_ORIGIN = "user.overlay.origin"


class Found(NamedTuple):
    source: str
    """The real file, in the topmost layer that has it. It may be a delta: read it with `open`."""
    status: os.stat_result

    def open(self) -> BufferedReader:
        return open_contents(self.source, self.status)

    def chunks(self) -> Iterator[bytes]:
        with self.open() as file:
            while chunk := file.read(1 << 20):
                yield chunk


class Change(NamedTuple):
    path: str
    kind: ChangeKind
    is_folder: bool
    """A new folder comes before its contents. A deleted one stands for all that was in it."""


def is_whiteout(status: os.stat_result) -> bool:
    return stat.S_ISCHR(status.st_mode) and status.st_rdev == 0


def make_whiteout(path: str | Path) -> None:
    os.mknod(path, stat.S_IFCHR, 0)
    hide_whiteouts(os.path.dirname(path))


def hide_whiteouts(folder: str | Path) -> None:
    """A folder that only one layer has is listed as it is on disk, whiteouts included.

    overlayfs filters the listing only if the folder has an origin, which may be empty.
    """
    with suppress(FileExistsError):
        os.setxattr(folder, _ORIGIN, b"", os.XATTR_CREATE, follow_symlinks=False)


def is_opaque(folder: str | Path) -> bool:
    try:
        return os.getxattr(folder, OPAQUE, follow_symlinks=False) == b"y"
    except OSError:
        return False


def make_opaque(folder: str | Path) -> None:
    os.setxattr(folder, OPAQUE, b"y", follow_symlinks=False)


class View:
    def __init__(self, layers: Sequence[str | Path], *, cached: bool = False) -> None:
        """`layers` run from the bottom up. Only sealed ones may be `cached`."""
        self._status = _cached_status if cached else _status
        self._is_opaque = _cached_opacity if cached else is_opaque
        self._folders = {"": [str(layer) for layer in reversed(layers)]}

    def find(self, path: str) -> Found | None:
        parent, _, name = path.rpartition("/")
        if name == "..":
            return None
        for folder in self.folders(parent):
            if status := self._status(source := f"{folder}/{name}"):
                return None if is_whiteout(status) else Found(source, status)
        return None

    def read(self, path: str) -> bytes | None:
        """The contents of a regular file."""
        found = self.find(path)
        if found is None or not stat.S_ISREG(found.status.st_mode):
            return None
        with found.open() as file:
            return file.read()

    def list(self, path: str) -> dict[str, Found]:
        entries: dict[str, Found] = {}
        for folder in reversed(self.folders(path)):
            with os.scandir(folder) as listing:
                for entry in listing:
                    entries[entry.name] = Found(entry.path, entry.stat(follow_symlinks=False))
        return {name: found for name, found in entries.items() if not is_whiteout(found.status)}

    def walk(self, path: str = "") -> Iterator[tuple[str, Found]]:
        """Everything below a folder, each folder before its contents."""
        pending = [path]
        while pending:
            folder = pending.pop()
            for name, found in sorted(self.list(folder).items()):
                yield (child := f"{folder}/{name}" if folder else name), found
                if stat.S_ISDIR(found.status.st_mode):
                    pending.append(child)

    def deltas(self) -> dict[str, tuple[Found, Header]]:
        """The files that are stored as deltas. The layers must be sealed."""
        shown = {}
        for layer in self._folders[""]:
            for path, header in deltas_in(layer).items():
                if header is None or path in shown:
                    continue
                if (found := self.find(path)) and found.source == f"{layer}/{path}":
                    shown[path] = found, header
        return shown

    def folders(self, path: str) -> Sequence[str]:
        """The real folders that make up one folder, topmost first."""
        if path not in self._folders:
            parent, _, name = path.rpartition("/")
            parts: list[str] = []
            for folder in self.folders(parent) if name != ".." else ():
                if status := self._status(source := f"{folder}/{name}"):
                    if not stat.S_ISDIR(status.st_mode):
                        break
                    parts.append(source)
                    if self._is_opaque(source):
                        break
            self._folders[path] = parts
        return self._folders[path]


def changes_in(layer: Path, below: View) -> Iterator[Change]:
    """What a layer changes in the stack below it. Costs the layer's size, not the stack's."""
    pending = [("", False)]
    while pending:
        folder, replaced = pending.pop()
        prefix = f"{folder}/" if folder else ""
        with os.scandir(f"{layer}/{folder}") as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        if replaced:
            names = {entry.name for entry in entries}
            for name, gone in below.list(folder).items():
                if name not in names:
                    yield Change(prefix + name, "deleted", stat.S_ISDIR(gone.status.st_mode))
        for entry in entries:
            path, status = prefix + entry.name, entry.stat(follow_symlinks=False)
            old = below.find(path)
            was_folder = old is not None and stat.S_ISDIR(old.status.st_mode)
            is_folder = stat.S_ISDIR(status.st_mode)
            if old and (is_whiteout(status) or was_folder != is_folder):
                yield Change(path, "deleted", was_folder)
                old = None
            if is_whiteout(status):
                continue
            if not (old and is_folder):
                yield Change(path, "modified" if old else "added", is_folder)
            if is_folder:
                pending.append((path, old is not None and (replaced or is_opaque(entry.path))))


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


# Step after step asks every layer for the same few paths: the workspace, and git's rules in it.
_cached_status = lru_cache(maxsize=4096)(_status)
_cached_opacity = lru_cache(maxsize=2048)(is_opaque)
