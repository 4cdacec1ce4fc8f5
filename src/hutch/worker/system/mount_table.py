"""Where a path of another process leads, if that process can make mounts of its own."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from hutch.core.paths import is_within
from hutch.worker.system.process_tree import mapped_files, read

_ESCAPE = re.compile(rb"\\([0-3][0-7]{2})")


class Place(NamedTuple):
    device: int
    path: str
    """From the root of that file system."""
    upper: str | None
    """In an overlay: its upper folder, as the process that mounted it named it."""


class MountTable:
    def __init__(self, pid: int | str) -> None:
        """Raises OSError if the process is gone."""
        self._top = os.readlink(f"/proc/{pid}/root").rstrip("/")
        self._rows = [line.split(b" ") for line in read(f"/proc/{pid}/mountinfo").splitlines()]

    def locate(self, path: str) -> Place | None:
        """`path` is as the worker reads it in the process's links and memory maps."""
        path, best, row = path.removeprefix(self._top) or "/", "", None
        for each in self._rows:  # A later mount at one point covers the earlier.
            point = _decoded(each[4])
            if len(point) >= len(best) and (point == "/" or is_within(path, point)):
                best, row = point, each
        if row is None:
            return None
        below = posixpath.join(_decoded(row[3]), path.removeprefix(best).lstrip("/"))
        upper = re.search(rb"(?:^|,)upperdir=([^,]+)", row[-1])
        device = os.makedev(*map(int, row[2].split(b":")))
        return Place(device, below.rstrip("/") or "/", _decoded(upper[1]) if upper else None)


def mapped_places(pids: Iterable[int]) -> Iterator[Place]:
    """The files that these processes can change by writing to memory."""
    for pid in pids:
        if paths := mapped_files([pid]):
            with suppress(OSError):
                yield from filter(None, map(MountTable(pid).locate, paths))


def _decoded(field: bytes) -> str:
    return os.fsdecode(_ESCAPE.sub(lambda found: bytes([int(found[1], 8)]), field))
