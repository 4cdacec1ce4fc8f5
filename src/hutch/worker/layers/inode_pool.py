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
        self._files: list[tuple[str, int]] = []
        self._folders: list[Path] = []
        self._is_refilling = False

    def file(self) -> tuple[str, int]:
        """The path and the descriptor of a file to fill, close and rename."""
        if not self._is_refilling:
            self._is_refilling = True
            defer(lambda: self._later(self._refill))
        try:
            return self._files.pop()
        except IndexError:
            return self._new_file()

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
                self._files.append(self._new_file())
            while len(self._folders) < _FOLDERS:
                self._folders.append(self._new_folder())

    def _new_file(self) -> tuple[str, int]:
        return (path := self.new_name()), os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)

    def _new_folder(self) -> Path:
        os.mkdir(path := self.new_name(), 0o755)
        return Path(path)

    def new_name(self) -> str:
        return f"{self._scratch}/{os.urandom(6).hex()}"
