"""Telling text from images and from other binary files."""

import codecs
import mimetypes
import re
import struct
from contextlib import suppress
from typing import Literal

from msgspec import Struct

from hutch.core.chunk_reader import ChunkReader

SNIFFED_BYTES = 8000
"""As in git, a file is binary if it has a NUL this near its start."""
UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
UTF16_HINT = "Convert it with a command: `iconv -f UTF-16 -t UTF-8`."

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a.{0,8}[\x00\x80-\xff]",
    "image/webp": rb"RIFF.{4}WEBPVP8",
    "application/pdf": rb"%PDF-\d\.\d\s+%[\x80-\xff]",
    "application/x-elf": rb"\x7fELF",
    "application/gzip": rb"\x1f\x8b\x08",
    "application/zip": rb"PK\x03\x04",
    "application/vnd.sqlite3": rb"SQLite format 3\x00",
}
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_CHUNK_BYTES = 256 << 10


class FileView(Struct, frozen=True):
    """A file as a reader should get it."""

    kind: Literal["text", "image", "binary"]
    """An `image` is a PNG, JPEG, GIF or WebP file that is not cut short."""
    media_type: str
    data: bytes
    is_utf8: bool = False
    pixels: tuple[int, int] | None = None
    """Of an image: its width and height."""

    @property
    def text(self) -> str:
        """A byte that is not UTF-8 is written `\\xNN`, which an edit takes for that byte."""
        return self.data.decode(errors="backslashreplace")


def view_of(path: str, data: bytes) -> FileView:
    if is_text(data):
        return FileView("text", "text/plain", data, is_utf8(data))
    media_type, pixels = identify_binary(path, _reader_of(data))
    return FileView("image" if pixels else "binary", media_type, data, pixels=pixels)


def is_text(start: bytes) -> bool:
    """The first `SNIFFED_BYTES` of a file are enough."""
    return not (is_binary(start) or start.startswith(UTF16_MARKS) or _signed_type(start))


def is_binary(data: bytes) -> bool:
    return b"\0" in data[:SNIFFED_BYTES]


def is_utf8(data: bytes) -> bool:
    return data.isascii() or _reader_of(data).finish().is_utf8


def identify_binary(path: str, file: ChunkReader) -> tuple[str, tuple[int, int] | None]:
    """The media type of a file that is not text, and its width and height if it is an image."""
    if media_type := _signed_type(file.peek(SNIFFED_BYTES)):
        return media_type, _pixels(media_type, file)
    named = mimetypes.guess_type(path)[0]
    is_likely = named and not named.startswith("text/") and named not in _SIGNATURES
    return named if named and is_likely else "application/octet-stream", None


def _reader_of(data: bytes) -> ChunkReader:
    return ChunkReader(data[at : at + _CHUNK_BYTES] for at in range(0, len(data), _CHUNK_BYTES))


def _signed_type(data: bytes) -> str | None:
    start = data[:SNIFFED_BYTES]
    found = (name for name, each in _SIGNATURES.items() if re.match(each, start, re.DOTALL))
    return next(found, None)


def _pixels(media_type: str, file: ChunkReader) -> tuple[int, int] | None:
    """Only headers are read: no decoder runs outside on a file from inside."""
    start = file.peek(SNIFFED_BYTES)
    width = height = 0
    with suppress(struct.error):
        if media_type == "image/png" and start[12:16] == b"IHDR" and b"IEND" in file.finish().tail:
            width, height = struct.unpack_from(">II", start, 16)
        elif media_type == "image/gif" and b"\0;" in file.finish().tail:
            width, height = struct.unpack_from("<HH", start, 6)
        elif media_type == "image/jpeg":
            width, height = _jpeg_pixels(file)
        elif media_type == "image/webp":
            (length,) = struct.unpack_from("<I", start, 4)
            if length + 8 <= file.finish().size:
                width, height = _webp_pixels(start)
    return (width, height) if width and height else None


def _jpeg_pixels(file: ChunkReader) -> tuple[int, int]:
    file.read(2)
    for _ in range(10_000):
        start, marker, length = struct.unpack(">BBH", file.peek(4))
        if start != 0xFF:
            break
        if marker in _JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", file.peek(9), 5)
            return (width, height) if file.skip_past(b"\xff\xd9") else (0, 0)
        file.read(1 if marker == 0xFF else 2 + length)
    return 0, 0


def _webp_pixels(data: bytes) -> tuple[int, int]:
    if data[15:16] == b"L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    if data[15:16] == b"X":
        return int.from_bytes(data[24:27], "little") + 1, int.from_bytes(data[27:30], "little") + 1
    width, height = struct.unpack_from("<HH", data, 26)
    return width & 0x3FFF, height & 0x3FFF
