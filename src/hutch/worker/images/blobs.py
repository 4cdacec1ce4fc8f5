"""Receiving a layer. One thread hashes and decompresses it while another unpacks it."""

import gzip
import hashlib
import io
import queue
import threading
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any, cast

from hutch.errors import Damaged, Error
from hutch.util.threads import start_thread
from hutch.worker.images.store import ImageStore
from hutch.worker.images.unpack import unpack_layer

_CHUNK_SIZE = 1 << 20


def receive_layer(store: ImageStore, chunks: Iterator[bytes], expected: str | None) -> str:
    """Unpack and store a layer. Returns its digest, and raises if that is not `expected`."""
    hasher = hashlib.sha512() if (expected or "").startswith("sha512:") else hashlib.sha256()

    def hashed() -> Iterator[bytes]:
        for chunk in chunks:
            hasher.update(chunk)
            yield chunk

    with store.layers.draft() as draft:
        plain = _prefetched(_decompressed(io.BufferedReader(_ChunkReader(hashed()))))
        lower_links = unpack_layer(cast(IO[bytes], _ChunkReader(plain)), draft)
        for _ in plain:
            pass
        digest = f"{hasher.name}:{hasher.hexdigest()}"
        if expected not in (None, digest):
            raise Damaged(f"its digest is {digest}, not {expected}")
        store.save_unpacked(digest, draft, lower_links)
    return digest


def _decompressed(source: io.BufferedReader) -> Iterator[bytes]:
    """The rarer formats' modules are imported only when needed, to keep the worker's start fast."""
    start = source.peek(6)
    failures: tuple[type[Exception], ...] = (OSError, EOFError, zlib.error)
    plain: Any = source
    if start.startswith(b"\x1f\x8b"):
        plain = gzip.GzipFile(fileobj=source)
    elif start.startswith(b"\x28\xb5\x2f\xfd") or start[1:4] == b"\x2a\x4d\x18":
        import zstandard

        plain = zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True)
        failures += (zstandard.ZstdError,)
    elif start.startswith(b"\xfd7zXZ\0"):
        import lzma

        plain = lzma.LZMAFile(source)  # noqa: SIM115
        failures += (lzma.LZMAError,)
    elif start.startswith(b"BZh"):
        import bz2

        plain = bz2.BZ2File(source)
    try:
        while chunk := plain.read(_CHUNK_SIZE):
            yield chunk
    except failures as error:
        raise Damaged(f"it cannot be decompressed: {error}") from None


def _prefetched(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The same chunks, read a few ahead by another thread."""
    ready: queue.Queue[bytes | Error | None] = queue.Queue(maxsize=8)
    cancelled = threading.Event()

    def produce() -> None:
        last: Error | None = Damaged("it cannot be read")
        try:
            for chunk in chunks:
                ready.put(chunk)
                if cancelled.is_set():
                    return
            last = None
        except Error as error:
            last = error
        finally:
            ready.put(last)

    start_thread(produce)
    try:
        while (chunk := ready.get()) is not None:
            if isinstance(chunk, Error):
                raise chunk
            yield chunk
    finally:
        cancelled.set()
        with suppress(queue.Empty):
            while True:
                ready.get_nowait()


class _ChunkReader(io.RawIOBase):
    """Chunks as a file that can only seek forward."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._chunk = io.BytesIO()
        self._position = 0

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1, /) -> bytes:
        data = self._chunk.read(size)
        while len(data) < size and (chunk := next(self._chunks, b"")):
            self._chunk = io.BytesIO(chunk)
            data += self._chunk.read(size - len(data))
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def tell(self) -> int:
        return self._position

    def seek(self, position: int, whence: int = 0, /) -> int:
        while self._position < position and self.read(min(position - self._position, _CHUNK_SIZE)):
            pass
        return self._position
