"""Long results, cut to a size that every client passes on whole."""

import itertools
import threading
from collections.abc import Iterator
from typing import Any

from hutch.errors import InvalidInput, NotFound

PAGE = 10_000
"""Bytes. The strictest client cuts a result at about 12 KB."""
_KEPT = 64 << 20
_OPEN_BOOKS = 8

Page = dict[str, Any]


class Pages:
    """Keeps the newest long results, so that what was left out can be read."""

    def __init__(self) -> None:
        self._kept: dict[int, bytes] = {}
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()

    def shorten(self, text: str) -> str:
        """The head and the tail, with the way to the rest between them."""
        data = text.encode(errors="replace")
        if len(data) <= PAGE + PAGE // 10:  # A full page with a closing remark is left alone.
            return data.decode()
        head, tail = boundary(data, PAGE // 2), boundary(data, len(data) - PAGE // 2)
        gap = f"[... {tail - head:,} bytes left out: {_way_to(self._keep(data), head)} ...]"
        return f"{data[:head].decode()}\n{gap}\n{data[tail:].decode()}"

    def read(self, output: int, offset: int) -> str:
        data = self._kept.get(output)
        if data is None:
            raise NotFound(f"output {output} is not kept", hint="Make the call that gave it again.")
        if offset >= len(data):
            raise InvalidInput(f"output {output} has only {len(data)} bytes")
        start, end = boundary(data, offset), boundary(data, offset + PAGE)
        text = data[start:end].decode()
        if end == len(data):
            return text
        return f"{text}\n[... {len(data) - end:,} bytes more: {_way_to(output, end)} ...]"

    def _keep(self, data: bytes) -> int:
        with self._lock:
            while self._kept and len(data) + sum(map(len, self._kept.values())) > _KEPT:
                del self._kept[next(iter(self._kept))]
            number = next(self._numbers)
            self._kept[number] = data
        return number


def boundary(data: bytes, position: int) -> int:
    """The nearest place at or before `position` that splits no UTF-8 character."""
    position = min(position, len(data))
    while 0 < position < len(data) and data[position] & 0xC0 == 0x80:
        position -= 1
    return position


def _way_to(output: int, offset: int) -> str:
    return f"call environment_more with output={output}, offset={offset}"


class Cursors:
    """Results that are made a page at a time, from one state however long the reading takes."""

    def __init__(self) -> None:
        self._open: dict[str, tuple[Iterator[Page], list[Page]]] = {}
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()

    def open(self, pages: Iterator[Page]) -> str:
        """The cursor of the first page."""
        with self._lock:
            if len(self._open) >= _OPEN_BOOKS:
                del self._open[next(iter(self._open))]
            name = str(next(self._numbers))
            self._open[name] = pages, []
        return f"{name}:0"

    def turn(self, cursor: str) -> Page:
        """A page, with the cursor of the following one as `next`."""
        name, _, place = cursor.partition(":")
        with self._lock:
            coming, made = self._open.get(name, (iter(()), []))
            number = int(place) if place.isdecimal() and len(place) < 9 else -1
            if 0 <= number <= len(made):
                try:
                    made += itertools.islice(coming, max(0, number + 2 - len(made)))
                except BaseException:
                    del self._open[name]  # Or it would seem to end here.
                    raise
            if not 0 <= number < len(made):
                raise NotFound(f"there is no page {cursor!r}", hint="Start again with no cursor.")
            more = number + 1 < len(made)
            return made[number] | ({"next": f"{name}:{number + 1}"} if more else {})
