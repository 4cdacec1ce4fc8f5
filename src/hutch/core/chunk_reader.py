"""Reading a file that arrives in chunks, without holding all of it."""

import codecs
from collections.abc import Iterable
from typing import NamedTuple

TAIL_BYTES = 1024


class Totals(NamedTuple):
    """What is known of a file only at its end."""

    size: int
    lines: int
    is_utf8: bool
    tail: bytes
    """The last `TAIL_BYTES`."""


class ChunkReader:
    """Moves only forwards, and holds one chunk more than it is asked for."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._buffer = bytearray()
        self._size = self._newlines = 0
        self._tail = b""
        self._decoder = codecs.getincrementaldecoder("utf-8")()
        self._is_utf8 = True

    def peek(self, size: int) -> bytes:
        """The next bytes. There are fewer only at the end of the file."""
        while len(self._buffer) < size and self._fill():
            pass
        return bytes(self._buffer[:size])

    def read(self, size: int) -> bytes:
        data = self.peek(size)
        del self._buffer[:size]
        return data

    def readline(self, limit: int) -> bytes:
        while (end := self._buffer.find(b"\n", 0, limit)) < 0:
            if len(self._buffer) >= limit or not self._fill():
                return self.read(limit)
        return self.read(end + 1)

    def skip_past(self, mark: bytes, times: int = 1) -> bool:
        """False if the file ends first."""
        while (found := self._buffer.count(mark)) < times:
            times -= found
            # What is kept may be the start of a mark, but is too short to be counted again.
            del self._buffer[: max(0, len(self._buffer) - len(mark) + 1)]
            if not self._fill():
                self._buffer.clear()
                return False
        for _ in range(times):
            del self._buffer[: self._buffer.find(mark) + len(mark)]
        return True

    def finish(self) -> Totals:
        """Skip the rest."""
        self._buffer.clear()
        while self._next_chunk():
            pass
        lines = self._newlines + (self._tail[-1:] not in (b"", b"\n"))
        return Totals(self._size, lines, self._is_utf8, self._tail)

    def _fill(self) -> bool:
        chunk = self._next_chunk()
        self._buffer += chunk
        return bool(chunk)

    def _next_chunk(self) -> bytes:
        chunk = next(self._chunks, b"")
        self._size += len(chunk)
        self._newlines += chunk.count(b"\n")
        self._tail = (self._tail + chunk[-TAIL_BYTES:])[-TAIL_BYTES:]
        if self._is_utf8:
            try:
                self._decoder.decode(chunk, final=not chunk)
            except UnicodeDecodeError:
                self._is_utf8 = False
        return chunk
