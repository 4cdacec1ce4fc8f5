"""Keeping files that are about to be replaced, so that they can be put back exactly."""

import os
import posixpath
import shutil
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import accumulate
from pathlib import Path


class Backup:
    """Git never writes into a file, so a hard link keeps it, and a full disk can still restore."""

    def __init__(self, root: Path, folder: Path) -> None:
        self._root, self._folder = root, folder
        self._files: dict[str, Path | None] = {}
        self._new_folders: set[str] = set()
        self._written: dict[str, tuple[int, int] | None] = {}

    def save(self, paths: Collection[str]) -> None:
        self._folder.mkdir(exist_ok=True)
        folders = self._folders(paths)
        for path, identity in self._identities(paths).items():
            self._new_folders.update(p for p in _with_parents(path) if p not in folders)
            copy = self._folder / str(len(self._files)) if identity else None
            if copy:
                try:
                    os.link(self._root / path, copy, follow_symlinks=False)
                except OSError:
                    shutil.copy2(self._root / path, copy, follow_symlinks=False)
            self._files[path] = copy

    def note_written(self) -> None:
        """From now on, a change to one of the files is somebody else's."""
        self._written = self._identities(self._files)

    def restore(self, aside: Path) -> list[str]:
        """Returns the files that somebody else changed meanwhile, which are moved to `aside`."""
        edited = []
        for path, identity in self._identities(self._files).items():
            if identity and identity != self._written.get(path, identity):
                (aside / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(self._root / path, aside / path)
                edited.append(path)
            elif identity:
                (self._root / path).unlink()
        for path in sorted(self._new_folders & self._folders(self._new_folders), reverse=True):
            with suppress(OSError):
                (self._root / path).rmdir()
        for path, copy in self._files.items():
            if copy:
                (self._root / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(copy, self._root / path)
        return edited

    def _folders(self, paths: Collection[str]) -> set[str]:
        """The folders among the paths and their parents, unless reached through a link."""
        folders = {""}
        for path in sorted({each for given in paths for each in _with_parents(given)}):
            status = self._status(path) if posixpath.dirname(path) in folders else None
            if status and stat.S_ISDIR(status.st_mode):
                folders.add(path)
        return folders

    def _identities(self, paths: Collection[str]) -> dict[str, tuple[int, int] | None]:
        """None unless there is a file or a link."""
        folders = self._folders({posixpath.dirname(path) for path in paths})
        found = {p: self._status(p) if posixpath.dirname(p) in folders else None for p in paths}
        return {
            path: (each.st_ino, each.st_mtime_ns)
            if each and not stat.S_ISDIR(each.st_mode)
            else None
            for path, each in found.items()
        }

    def _status(self, path: str) -> os.stat_result | None:
        try:
            return os.lstat(f"{self._root}/{path}")
        except OSError:
            return None


def _with_parents(path: str) -> Iterable[str]:
    return accumulate(path.split("/"), posixpath.join)
