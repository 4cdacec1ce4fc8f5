"""The whole files that deltas stand for. A mount needs them, and they can always be made again.

Each is in a folder of its own, at its path, so that the folder can be a lower one of many mounts.
"""

import itertools
import os
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

from hutch.worker.layers.deltas import Header
from hutch.worker.system.disk import empty_folder, remove_tree


@dataclass
class _Copy:
    folder: Path
    lineage: tuple[bytes, bytes]
    """The versions of one file have the same."""
    users: int = 0
    last_used: float = 0
    is_complete: bool = False
    making: threading.Lock = field(default_factory=threading.Lock)


class WholeCopies:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._copies: dict[str, _Copy] = {}
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        empty_folder(folder)

    def acquire(self, header: Header, make: Callable[[str], None]) -> Path:
        """The folder, which stays until `release`. If need be, `make` is given the file's place."""
        lineage = header.path, header.bases[-1]
        with self._lock:
            if header.id not in self._copies:
                self._copies[header.id] = _Copy(self._folder / f"{next(self._numbers):x}", lineage)
            copy = self._copies[header.id]
            copy.users += 1
        try:
            with copy.making:
                if not copy.is_complete:
                    self._remove(lambda _, each: each.lineage == lineage)
                    remove_tree(copy.folder)
                    self._folder.mkdir(exist_ok=True)
                    file = copy.folder / os.fsdecode(header.path)
                    for folder in reversed(file.relative_to(self._folder).parents[:-1]):
                        os.mkdir(self._folder / folder)
                    make(str(file))
                    copy.is_complete = True
        except BaseException:
            self.release(header)
            self.discard([header.id])
            raise
        return copy.folder

    def release(self, header: Header) -> None:
        """Of one file's versions that nothing uses, only the last is kept."""
        with self._lock:
            copy = self._copies[header.id]
            copy.users -= 1
            copy.last_used = time.monotonic()
        self._remove(lambda _, each: each.lineage == copy.lineage and each is not copy)

    def discard(self, ids: Collection[str]) -> None:
        self._remove(lambda id, _: id in ids)

    def discard_unused(self, *, for_seconds: float = 0) -> None:
        latest = time.monotonic() - for_seconds
        self._remove(lambda _, each: each.last_used <= latest)

    def _remove(self, is_chosen: Callable[[str, _Copy], bool]) -> None:
        with self._lock:
            ids = [id for id, it in self._copies.items() if not it.users and is_chosen(id, it)]
            folders = [self._copies.pop(id).folder for id in ids]
        for folder in folders:
            remove_tree(folder)
