"""The part of each disk that environments must leave free.

A step is held to the whole reserve. Recording it may use the first half, and below that no step
begins, so that many small steps cannot fill a disk either.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hutch.core.text import size_text
from hutch.errors import Refused
from hutch.worker.system.machine import wanted_reserve

SLACK = 1 << 20
"""Past a bound there is this much room, so that a step which deletes files can be recorded."""
SETTING_HINT = "The worker's HUTCH_MIN_FREE_GB sets how much must stay free."
HINT = f"`hutch gc` makes room on the worker's disk. {SETTING_HINT}"

_MAX_RESERVE = 512 << 20
_MIN_RESERVE = 32 << 20
"""Less would be used up between two measurements."""
_BLOCK = 4096


@dataclass(frozen=True)
class Space:
    free: int
    """A disk that has a smaller share of its inodes left counts as that full."""
    reserve: int

    @classmethod
    def of(cls, where: int | str | Path) -> Self:
        status = os.statvfs(where)
        total, free = status.f_blocks * status.f_frsize, status.f_bavail * status.f_frsize
        if not total or status.f_flag & os.ST_RDONLY:
            return cls(1 << 62, 0)  # It tells no size, or cannot be filled.
        if status.f_files and status.f_favail:  # Some file systems do not count them.
            free = min(free, total * status.f_favail // status.f_files)
        wanted = wanted_reserve()
        fits = wanted is not None and wanted < total
        usual = min(_MAX_RESERVE, max(total // 20, min(_MIN_RESERVE, total // 3)))
        return cls(free, (wanted or 0) if fits else usual)

    @property
    def is_low(self) -> bool:
        return self.free < self.reserve

    @property
    def floor(self) -> int:
        return self.reserve // 2

    def lacks_room_for(self, size: int) -> bool:
        return size > SLACK and self.free - size < self.reserve

    def refusal(self, what: str, hint: str = HINT) -> Refused:
        return Refused(
            f"there is no room for {what}, since its disk must keep {size_text(self.reserve)} free",
            hint=hint,
        )


class WriteGuard:
    """Stops the worker's own writes for one step at the floor, where their size is not known."""

    def __init__(self) -> None:
        self._written = 0

    def take(self, size: int, where: int | Path, what: str, hint: str = HINT) -> None:
        """Call it before each write."""
        self._written += max(size, _BLOCK)
        if self._written > SLACK:
            space = Space.of(where)
            if space.reserve and space.free - size < space.floor:
                raise space.refusal(what, hint)

    def chunks(
        self, chunks: Iterable[bytes], where: int | Path, what: str, hint: str = HINT
    ) -> Iterator[bytes]:
        for chunk in chunks:
            self.take(len(chunk), where, what, hint)
            yield chunk
