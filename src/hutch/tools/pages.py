"""Long results, cut to a size that every client passes on whole."""

import itertools
import threading
from collections.abc import Iterator
from typing import Any

from hutch.errors import InvalidInput, NotFound

PAGE_BYTES = 10_000
"""The strictest client cuts a result at about 12 KB."""
_MAX_STORED_BYTES = 64 << 20
_MAX_CURSORS = 8

Page = dict[str, Any]


class Pager:
    """Keeps the newest long results, so that what was left out can be read."""

    def __init__(self) -> None:
        self._stored: dict[int, bytes] = {}
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()

    def shorten(self, text: str) -> str:
        """The head and the tail, with a note between them on how to read the rest."""
        data = text.encode(errors="replace")
        # A full page with a closing note is left alone.
        if len(data) <= PAGE_BYTES + PAGE_BYTES // 10:
            return data.decode()
        head = _character_boundary(data, PAGE_BYTES // 2)
        tail = _character_boundary(data, len(data) - PAGE_BYTES // 2)
        hint = _read_more_hint(self._store(data), head)
        gap = f"[... {tail - head:,} bytes left out: {hint} ...]"
        return f"{data[:head].decode()}\n{gap}\n{data[tail:].decode()}"

    def read(self, output: int, offset: int) -> str:
        data = self._stored.get(output)
        if data is None:
            raise NotFound(f"output {output} is not kept", hint="Make the call that gave it again.")
        if offset >= len(data):
            raise InvalidInput(f"output {output} has only {len(data)} bytes")
        start = _character_boundary(data, offset)
        end = _character_boundary(data, offset + PAGE_BYTES)
        text = data[start:end].decode()
        if end == len(data):
            return text
        return f"{text}\n[... {len(data) - end:,} bytes more: {_read_more_hint(output, end)} ...]"

    def _store(self, data: bytes) -> int:
        with self._lock:
            while (
                self._stored
                and len(data) + sum(map(len, self._stored.values())) > _MAX_STORED_BYTES
            ):
                del self._stored[next(iter(self._stored))]
            number = next(self._numbers)
            self._stored[number] = data
        return number


def _character_boundary(data: bytes, position: int) -> int:
    """The nearest place at or before `position` that splits no UTF-8 character."""
    position = min(position, len(data))
    while 0 < position < len(data) and data[position] & 0xC0 == 0x80:
        position -= 1
    return position


def _read_more_hint(output: int, offset: int) -> str:
    return f"call environment_more with output={output}, offset={offset}"


class Cursors:
    """Results that are made a page at a time. All pages of one come from the same snapshot."""

    def __init__(self) -> None:
        self._open: dict[str, tuple[Iterator[Page], list[Page]]] = {}
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()

    def open(self, pages: Iterator[Page]) -> str:
        """The cursor of the first page."""
        with self._lock:
            if len(self._open) >= _MAX_CURSORS:
                del self._open[next(iter(self._open))]
            name = str(next(self._numbers))
            self._open[name] = pages, []
        return f"{name}:0"

    def page(self, cursor: str) -> Page:
        """A page, with the cursor of the following one as `next`."""
        name, _, index = cursor.partition(":")
        with self._lock:
            remaining, made = self._open.get(name, (iter(()), []))
            number = int(index) if index.isdecimal() and len(index) < 9 else -1
            if 0 <= number <= len(made):
                try:
                    made += itertools.islice(remaining, max(0, number + 2 - len(made)))
                except BaseException:
                    del self._open[name]  # Otherwise the result would seem to end here.
                    raise
            if not 0 <= number < len(made):
                raise NotFound(f"there is no page {cursor!r}", hint="Start again with no cursor.")
            more = number + 1 < len(made)
            return made[number] | ({"next": f"{name}:{number + 1}"} if more else {})
