"""Reading a compressed response as it arrives."""

import zlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import IO, cast

_READABLE = frozenset(("", "identity", "gzip", "deflate", "zstd"))
_PIECE_BYTES = 1 << 16


def unreadable(accept_encoding: str) -> list[str]:
    """The encodings in that header which `Decoder` lacks."""
    offered = (each.partition(";")[0].strip() for each in accept_encoding.lower().split(","))
    return [each for each in offered if each not in _READABLE]


class Decoder:
    """Gives `sink` the plain bytes in small pieces, until the stream turns out to be damaged."""

    def __init__(self, encoding: str, sink: Callable[[bytes], object]) -> None:
        self._sink = sink
        self._write = sink
        self._errors: tuple[type[Exception], ...] = (zlib.error,)
        if encoding in ("gzip", "deflate"):
            self._inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
            self._write = self._inflate
        elif encoding == "zstd":
            import zstandard  # Imported on first use, to keep the worker's start fast.

            file = cast("IO[bytes]", SimpleNamespace(write=sink))
            self._write = zstandard.ZstdDecompressor().stream_writer(file).write
            self._errors = (zstandard.ZstdError,)

    def feed(self, chunk: bytes) -> None:
        try:
            self._write(chunk)
        except self._errors:
            self._write = len  # The meter estimates a turn whose end it has not read.

    def _inflate(self, chunk: bytes) -> None:
        while not self._inflater.eof and (plain := self._inflater.decompress(chunk, _PIECE_BYTES)):
            self._sink(plain)
            chunk = self._inflater.unconsumed_tail
