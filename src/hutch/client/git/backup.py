"""Keeping files that are about to be replaced, so that they can be put back exactly."""

import os
import posixpath
import shutil
from collections.abc import Iterable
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

    def save(self, paths: Iterable[str]) -> None:
        self._folder.mkdir(exist_ok=True)
        for path in paths:
            self._new_folders.update(
                each
                for each in accumulate(path.split("/"), posixpath.join)
                if not self._is_folder(each)
            )
            copy = self._folder / str(len(self._files)) if self._identity(path) else None
            if copy:
                try:
                    os.link(self._root / path, copy, follow_symlinks=False)
                except OSError:
                    shutil.copy2(self._root / path, copy, follow_symlinks=False)
            self._files[path] = copy

    def note_written(self) -> None:
        """From now on, a change to one of the files is somebody else's."""
        self._written = {path: self._identity(path) for path in self._files}

    def restore(self, aside: Path) -> list[str]:
        """Returns the files that somebody else changed meanwhile, which are moved to `aside`."""
        edited = [p for p, was in self._written.items() if self._identity(p) not in (was, None)]
        for path in edited:
            (aside / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self._root / path, aside / path)
        for path in self._files:
            if self._identity(path):
                (self._root / path).unlink()
        for path in sorted(self._new_folders, reverse=True):
            if self._is_folder(path):
                with suppress(OSError):
                    (self._root / path).rmdir()
        for path, copy in self._files.items():
            if copy:
                (self._root / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(copy, self._root / path)
        return edited

    def _is_folder(self, path: str) -> bool:
        """A folder that is not reached through a link, which could lead out of the checkout."""
        parts = accumulate(path.split("/"), posixpath.join) if path else ()
        return all(os.path.isdir(p := self._root / each) and not p.is_symlink() for each in parts)

    def _identity(self, path: str) -> tuple[int, int] | None:
        """None unless there is a file or a link."""
        if not self._is_folder(posixpath.dirname(path)) or self._is_folder(path):
            return None
        try:
            status = os.lstat(self._root / path)
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns
