"""Deciding whether a file is stored as a delta, and against which of its earlier versions."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from hutch.errors import Damaged
from hutch.worker.layers import deltas
from hutch.worker.layers.copier import Copier, copy_bytes
from hutch.worker.layers.deltas import Contents, Header, Range
from hutch.worker.layers.store import LayerStore, Stack
from hutch.worker.system.disk import remove_tree

MOST_DELTAS = 32
"""In one layer. Each that a stack shows is one more lower folder of its mount."""
_LARGE = 1 << 20
"""Smaller files get only half of those places."""
_BLOCK, _WINDOW = 4096, 256 << 10
_LONG_CHAIN, _LONGEST_CHAIN = 16, 32


class DeltaWriter(Copier):
    """Copies files into a draft, as deltas where the layers have a similar file at that path."""

    def __init__(self, store: LayerStore, layers: Stack, draft: Path, *, has_limit: bool) -> None:
        """Leave out base layers: they can be built again, and a delta would not survive that.

        A disk limit counts layers. So with one, a file must not take more than its layers do.
        """
        super().__init__()
        self._has_limit = has_limit
        self._store, self._draft = store, draft
        self._view = store.view(layers, cached=True)

    def copy_contents(self, source: str, target: str, status: os.stat_result) -> None:
        if self.write(target.removeprefix(f"{self._draft}/"), source, status, target):
            return
        size = status.st_size if self._has_limit else _size_without_padding(source, status)
        copy_bytes(source, target, size)
        if size < status.st_size:
            os.truncate(target, status.st_size)

    def write(
        self, path: str, source: str, status: os.stat_result, target: str, earlier_path: str = ""
    ) -> Header | None:
        """Make `target` a delta for the file `source`, which is at `path`, if that is worth it."""
        if status.st_size < deltas.SMALLEST or status.st_nlink > 1:
            return None
        if self._has_limit and earlier_path not in ("", path):
            return None
        places = MOST_DELTAS if status.st_size >= _LARGE else MOST_DELTAS // 2
        has_place = deltas.count_in(self._draft) < places
        if (
            has_place
            and (old := self._view.find(earlier_path or path))
            and stat.S_ISREG(old.status.st_mode)
        ):
            with suppress(Damaged, OSError):
                return self._write(path, source, status, old.source, target)
            remove_tree(target)
        return None

    def _write(
        self, path: str, source: str, status: os.stat_result, previous: str, target: str
    ) -> Header | None:
        used = min(status.st_size, status.st_blocks * 512)
        with Contents(previous) as old:
            sizes = [each.delta_bytes for each in old.versions[:-1]]
            chain = old.versions[_to_skip(sizes, most=used // 4) :]
        if len(chain) > _LONGEST_CHAIN:
            return None
        # What a chain holds cannot be freed while the file exists.
        room = min(used // 2, 2 * used - sum(each.delta_bytes for each in chain))
        with Contents(source) as new, Contents(chain[0].source) as base:
            ranges: list[Range] = []
            for start, end in changed_blocks(new, base):
                if (room := room - (end - start)) < 0:
                    return None
                is_adjacent = ranges and ranges[-1][1] == start
                ranges.append((ranges.pop()[0] if is_adjacent else start, end))
            if self._has_limit:
                stored = base.stored_bytes() + sum(end - start for start, end in ranges)
                if used > stored + deltas.SMALLEST:  # Zeros have filled its holes.
                    return None
            places = (each.source.removeprefix(f"{self._store.folder}/") for each in base.versions)
            bases = (
                f"{layer}/{'' if where == path else where}"
                for layer, _, where in (each.partition("/") for each in places)
            )
            header = Header(os.urandom(8).hex(), os.fsencode(path), tuple(map(os.fsencode, bases)))
            deltas.count_one_more(self._draft)
            deltas.write_delta(target, header, new.versions[0].file, new.size, ranges)
        self._store.retain(header.layers)
        return header


def _to_skip(sizes: list[int], most: int) -> int:
    """How many of a chain's newest deltas the next one repeats, so that the chain stays short.

    One is repeated only along with at least as much again, which bounds how often that happens.
    """
    if len(sizes) < _LONG_CHAIN:
        return 0
    totals = enumerate(zip(sizes, accumulate(sizes), strict=True), 1)
    return max((count for count, (size, total) in totals if 2 * size <= total <= most), default=0)


def _size_without_padding(source: str, status: os.stat_result) -> int:
    """A database fills a new file with zeros ahead of its use. They can be stored as a hole."""
    end = status.st_size
    if end >= _LARGE and status.st_blocks * 512 >= end:
        with Contents(source) as file:
            while end >= _WINDOW and file.read_at(end - _WINDOW, _WINDOW) == bytes(_WINDOW):
                end -= _WINDOW
    return end


def changed_blocks(new: Contents, old: Contents) -> Iterator[Range]:
    """Past its end, `old` counts as zeros. Holes that both have are not read."""
    position = 0
    while starts := [it for each in (new, old) if (it := each.next_data(position)) is not None]:
        position = min(starts) // _BLOCK * _BLOCK
        if not (now := new.read_at(position, _WINDOW)):
            return
        before = old.read_at(position, len(now))
        before.extend(bytes(len(now) - len(before)))
        for start in range(0, len(now), _BLOCK) if now != before else ():
            if now[start : start + _BLOCK] != before[start : start + _BLOCK]:
                yield position + start, position + min(start + _BLOCK, len(now))
        position += _WINDOW
