"""Long results, cut to a size that every client passes on whole."""

import io
import itertools
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Any

from hutch.errors import Error, InvalidInput, NotFound

PAGE_BYTES = 10_000
"""The strictest client cuts a result at about 12 KB."""
_MAX_STORED_BYTES = 64 << 20
_MAX_HELD_BYTES = 1 << 20
_MAX_CURSORS = 8

Page = dict[str, Any]


class Pager:
    """Keeps the newest long results, so that what was left out can be read."""

    def __init__(self) -> None:
        self._stored: dict[int, IO[bytes]] = {}
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        weakref.finalize(self, _close_all, self._stored.values())

    def shorten(self, text: str) -> str:
        """The head and the tail, with a note between them on how to read the rest."""
        return self._shorten(io.BytesIO(text.encode(errors="replace")))

    def shorten_parts(self, parts: Iterable[bytes]) -> str:
        """The same for UTF-8 that may be too long for memory. It is kept in a temporary file."""
        from tempfile import SpooledTemporaryFile  # Slow to import.

        file = SpooledTemporaryFile(_MAX_HELD_BYTES)  # noqa: SIM115
        try:
            for part in parts:  # `writelines` would hold them all first.
                file.write(part)
            file.flush()
        except BaseException as error:
            _close_all([file])
            if not isinstance(error, OSError):
                raise
            raise Error(
                f"cannot keep so long a result in a temporary file: {error.strerror}",
                hint="Read a part of it with a command.",
            ) from None
        return self._shorten(file)

    def read(self, output: int, offset: int) -> str:
        with self._lock:
            file = self._stored.get(output)
            if file is None:
                raise NotFound(
                    f"output {output} is not kept", hint="Make the call that gave it again."
                )
            if offset >= (size := _size(file)):
                raise InvalidInput(f"output {output} has only {size} bytes")
            end = _character_boundary(file, offset + PAGE_BYTES)
            text = _text(file, _character_boundary(file, offset), end)
        if end == size:
            return text
        return f"{text}\n[... {size - end:,} bytes more: {_read_more_hint(output, end)} ...]"

    def _shorten(self, file: IO[bytes]) -> str:
        # A full page with a closing note is left alone.
        if (size := _size(file)) <= PAGE_BYTES + PAGE_BYTES // 10:
            with file:
                return _text(file, 0, size)
        head = _character_boundary(file, PAGE_BYTES // 2)
        tail = _character_boundary(file, size - PAGE_BYTES // 2)
        start, end = _text(file, 0, head), _text(file, tail, size)
        hint = _read_more_hint(self._store(file), head)
        return f"{start}\n[... {tail - head:,} bytes left out: {hint} ...]\n{end}"

    def _store(self, file: IO[bytes]) -> int:
        with self._lock:
            room = _MAX_STORED_BYTES - _size(file)
            while self._stored and sum(map(_size, self._stored.values())) > room:
                self._stored.pop(next(iter(self._stored))).close()
            number = next(self._numbers)
            self._stored[number] = file
        return number


def _close_all(files: Iterable[IO[bytes]]) -> None:
    for file in files:
        with suppress(OSError):  # After a failed write, closing tries it again.
            file.close()


def _size(file: IO[bytes]) -> int:
    return file.seek(0, io.SEEK_END)


def _text(file: IO[bytes], start: int, end: int) -> str:
    file.seek(start)
    return file.read(end - start).decode()


def _character_boundary(file: IO[bytes], position: int) -> int:
    """The nearest place at or before `position` that splits no UTF-8 character."""
    position = file.seek(min(position, _size(file)))
    while position and b"\x80" <= file.read(1) < b"\xc0":
        position = file.seek(position - 1)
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
