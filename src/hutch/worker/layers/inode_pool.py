"""Empty files and folders, made between steps: finding a free inode may wait for the disk."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from hutch.worker.system.deferred import defer

Task = Callable[[], object]

_FILES, _FOLDERS = 32, 4


class InodePool:
    """They are kept in the scratch folder, so a crash leaves nothing anywhere else."""

    def __init__(self, scratch: Path, later: Callable[[Task], object]) -> None:
        self._scratch, self._later = scratch, later
        self._files: list[str] = []
        self._folders: list[Path] = []
        self._is_refilling = False

    def file(self) -> str:
        """A file to fill and rename. If the pool is empty, it does not exist."""
        if not self._is_refilling:
            self._is_refilling = True
            defer(lambda: self._later(self._refill))
        try:
            return self._files.pop()
        except IndexError:
            return self.new_name()

    def folder(self) -> Path:
        """Refilled along with the files, of which every step takes some."""
        try:
            return self._folders.pop()
        except IndexError:
            return self._new_folder()

    def _refill(self) -> None:
        self._is_refilling = False
        with suppress(OSError):
            while len(self._files) < _FILES:
                os.close(os.open(path := self.new_name(), os.O_CREAT, 0o666))
                self._files.append(path)
            while len(self._folders) < _FOLDERS:
                self._folders.append(self._new_folder())

    def _new_folder(self) -> Path:
        os.mkdir(path := self.new_name(), 0o755)
        return Path(path)

    def new_name(self) -> str:
        return f"{self._scratch}/{os.urandom(6).hex()}"
