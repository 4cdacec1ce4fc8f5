"""Reading a layer as it arrives: hashed, and decompressed beside the thread that unpacks it."""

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
from hutch.worker.images.store import ImageStore
from hutch.worker.images.unpack import unpack_layer

_PIECE = 1 << 20


def receive_layer(store: ImageStore, chunks: Iterator[bytes], expected: str | None) -> str:
    """Unpack a layer and keep it, unless it is other than expected. Returns its digest."""
    hasher = hashlib.sha512() if (expected or "").startswith("sha512:") else hashlib.sha256()

    def hashed() -> Iterator[bytes]:
        for chunk in chunks:
            hasher.update(chunk)
            yield chunk

    with store.layers.draft() as draft:
        plain = _ahead(_decompressed(io.BufferedReader(_Joined(hashed()))))
        unpack_layer(cast(IO[bytes], _Joined(plain)), draft)
        for _ in plain:
            pass
        digest = f"{hasher.name}:{hasher.hexdigest()}"
        if expected not in (None, digest):
            raise Damaged(f"its digest is {digest}, not {expected}")
        store.keep_unpacked(digest, draft)
    return digest


def _decompressed(source: io.BufferedReader) -> Iterator[bytes]:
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
        while piece := plain.read(_PIECE):
            yield piece
    except failures as error:
        raise Damaged(f"it cannot be decompressed: {error}") from None


def _ahead(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """The same pieces, made by another thread a little before they are wanted."""
    ready: queue.Queue[bytes | Error | None] = queue.Queue(maxsize=8)
    unwanted = threading.Event()

    def produce() -> None:
        last: Error | None = Damaged("it cannot be read")
        try:
            for piece in pieces:
                ready.put(piece)
                if unwanted.is_set():
                    return
            last = None
        except Error as error:
            last = error
        finally:
            ready.put(last)

    threading.Thread(target=produce, daemon=True).start()
    try:
        while (piece := ready.get()) is not None:
            if isinstance(piece, Error):
                raise piece
            yield piece
    finally:
        unwanted.set()
        with suppress(queue.Empty):
            while True:
                ready.get_nowait()


class _Joined(io.RawIOBase):
    """Pieces as a file that can only go forward."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._piece = io.BytesIO()
        self._position = 0

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1, /) -> bytes:
        data = self._piece.read(size)
        while len(data) < size and (piece := next(self._pieces, b"")):
            self._piece = io.BytesIO(piece)
            data += self._piece.read(size - len(data))
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def tell(self) -> int:
        return self._position

    def seek(self, position: int, whence: int = 0, /) -> int:
        while self._position < position and self.read(min(position - self._position, _PIECE)):
            pass
        return self._position
