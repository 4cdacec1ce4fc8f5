"""Delta files: a large file stored as the blocks in which it differs from an earlier version.

A delta has the name, size and attributes of the file that it stands for, so only code that reads
contents can tell. Its own contents are a header, the changed ranges, and their bytes. Its base is
a file of an earlier layer, and may be a delta too.
"""

import errno
import io
import os
import stat
import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
from msgspec import Struct

from hutch.errors import Damaged
from hutch.worker.system.linux import descriptor, write_all

SMALLEST = 64 << 10
"""A smaller file is always stored whole."""

_MARK = "user.overlay.metacopy"
"""overlayfs refuses to open a file with it, so no mount can show a delta's own bytes."""
_COUNT = "user.overlay.hutch.deltas"
"""On the top folder of a layer that has any. Nothing inside can set either attribute."""
_LENGTHS = struct.Struct("<QQ")
_READING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK

Range = tuple[int, int]


class Header(Struct, frozen=True, array_like=True):
    id: str
    """It stays the same when layers are merged."""
    path: bytes
    bases: tuple[bytes, ...]
    """Its base, the base's base and so on to the whole version, each as `LAYER/PATH`.

    The path is empty if it is the delta's own.
    """

    @property
    def layers(self) -> list[str]:
        return [os.fsdecode(each.partition(b"/")[0]) for each in self.bases]


class Version(NamedTuple):
    source: str
    file: int
    size: int
    header: Header | None = None
    """None for a whole file."""
    ranges: Sequence[Range] = ()
    offsets: Sequence[int] = ()
    """Where each range's bytes are in the delta, and where the last one's end."""

    @property
    def delta_bytes(self) -> int:
        return self.offsets[-1] if self.header else 0

    def pieces(self, start: int, end: int) -> Iterator[tuple[int, int, int]]:
        """The start, end and offset of what it has between two positions."""
        if self.header is None:
            yield from [(start, end, start)] if start < end else ()
            return
        first = bisect_right(self.ranges, start, key=lambda each: each[1])
        for index in range(first, len(self.ranges)):
            low, high = self.ranges[index]
            if (since := max(low, start)) >= end:
                return
            yield since, min(high, end), self.offsets[index] + since - low

    def next_data(self, position: int) -> int | None:
        if self.header:
            return next((start for start, _, _ in self.pieces(position, self.size)), None)
        try:
            return os.lseek(self.file, position, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return None
            raise


class Contents(io.RawIOBase):
    """A layer's regular file, open for reading, whether it is whole or a delta."""

    def __init__(self, source: str) -> None:
        self._position = 0
        self._opened = ExitStack()
        with ExitStack() as opened:
            self.versions = [newest := _open_version(source, opened)]
            """From this one back to the whole one."""
            if header := newest.header:
                # A draft is in a sibling of the layers' folder.
                layers = f"{source.removesuffix(os.fsdecode(header.path))}../../layers"
                try:
                    for base in header.bases:
                        place = os.fsdecode(base + header.path if base.endswith(b"/") else base)
                        path = os.path.normpath(f"{layers}/{place}")
                        self.versions.append(_open_version(path, opened))
                except (FileNotFoundError, NotADirectoryError):
                    raise _damaged() from None
            self._opened = opened.pop_all()
        self.size = newest.size

    def __enter__(self) -> Self:
        return self

    def close(self) -> None:
        self._opened.close()
        super().close()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def readinto(self, buffer: bytearray | memoryview, /) -> int:  # type: ignore[override]
        data = self.read_at(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def readall(self) -> bytes:
        return self.read(max(0, self.size - self._position))

    def read_at(self, start: int, length: int) -> bytearray:
        data = bytearray(max(0, min(length, self.size - start)))
        # What a version cut off does not come back when a later one grows.
        ends = accumulate((each.size for each in self.versions), min, initial=start + len(data))
        with memoryview(data) as view:
            for version, end in reversed(list(zip(self.versions, list(ends)[1:], strict=True))):
                for low, high, offset in version.pieces(start, end):
                    os.preadv(version.file, [view[low - start : high - start]], offset)
        return data

    def stored_bytes(self) -> int:
        return sum(os.fstat(each.file).st_blocks * 512 for each in self.versions)

    def next_data(self, position: int) -> int | None:
        """From `position` up to there, the file is a hole. None if it is one to its end."""
        found = (each.next_data(position) for each in self.versions)
        return min((each for each in found if each is not None and each < self.size), default=None)


def open_contents(source: str, status: os.stat_result) -> io.BufferedReader:
    return io.BufferedReader(Contents(source)) if is_delta(source, status) else open(source, "rb")


def is_delta(source: str, status: os.stat_result) -> bool:
    return status.st_size >= SMALLEST and stat.S_ISREG(status.st_mode) and _has_mark(source)


def size_when_whole(source: str, status: os.stat_result) -> int:
    """The most disk that a whole copy of a layer's file takes."""
    if not is_delta(source, status):
        return status.st_blocks * 512
    with Contents(source) as contents:
        return min(contents.size, contents.stored_bytes())


def write_delta(
    target: str, header: Header, source: int, size: int, ranges: Sequence[Range]
) -> None:
    """The ranges of the open file `source` must take at most half of its size."""
    parts = msgspec.msgpack.encode(header), msgspec.msgpack.encode(ranges)
    if _LENGTHS.size + sum(map(len, parts)) > size // 2:
        raise OSError(errno.ENAMETOOLONG, "the header does not fit")
    with descriptor(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)) as file:
        write_all(file, _LENGTHS.pack(*map(len, parts)) + b"".join(parts))
        for start, end in ranges:
            copy_range(source, start, file, end - start)
        os.ftruncate(file, size)
    mark_delta(target)


def copy_range(source: int, offset: int, target: int, length: int) -> None:
    """To the position that `target` is at."""
    while length and (copied := os.sendfile(target, source, offset, length)):
        offset, length = offset + copied, length - copied


def mark_delta(file: str) -> None:
    os.setxattr(file, _MARK, b"", follow_symlinks=False)


def blank(file: str) -> None:
    """Turn a damaged delta of a sealed layer into a whole file of zeros."""
    size = os.lstat(file).st_size
    os.truncate(file, 0)
    os.truncate(file, size)
    os.removexattr(file, _MARK)
    deltas_in.cache_clear()


def count_in(layer: str | Path) -> int:
    """How many deltas were put in a layer or a draft."""
    try:
        return int(os.getxattr(layer, _COUNT))
    except OSError:
        return 0


def count_one_more(draft: str | Path) -> None:
    """Call it before the delta is there, since no other layer is searched for them."""
    os.setxattr(draft, _COUNT, b"%d" % (count_in(draft) + 1))


@lru_cache(maxsize=1024)
def deltas_in(layer: str) -> dict[str, Header | None]:
    """The deltas of a sealed layer, by their paths. A damaged one has no header."""
    found: dict[str, Header | None] = {}
    pending = [""] if count_in(layer) else []
    for folder in pending:
        with suppress(FileNotFoundError), os.scandir(f"{layer}/{folder}") as listing:
            for entry in listing:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(f"{folder}{entry.name}/")
                elif is_delta(entry.path, entry.stat(follow_symlinks=False)):
                    found[path := folder + entry.name] = None
                    with suppress(Damaged), ExitStack() as opened:
                        found[path] = _open_version(entry.path, opened).header
    return found


def _has_mark(file: str | int) -> bool:
    try:
        os.getxattr(file, _MARK)
    except OSError as error:
        if error.errno in (errno.ENODATA, errno.EOPNOTSUPP):
            return False
        raise
    return True


def _open_version(source: str, opened: ExitStack) -> Version:
    file = opened.enter_context(descriptor(os.open(source, _READING)))
    if (size := os.fstat(file).st_size) < SMALLEST or not _has_mark(file):
        return Version(source, file, size)
    header_length, ranges_length = _LENGTHS.unpack(os.pread(file, _LENGTHS.size, 0))
    if (start := _LENGTHS.size + header_length + ranges_length) > size:
        raise _damaged()
    parts = os.pread(file, header_length + ranges_length, _LENGTHS.size)
    try:
        header = msgspec.msgpack.decode(parts[:header_length], type=Header)
        ranges = msgspec.msgpack.decode(parts[header_length:], type=list[Range])
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise _damaged() from None
    offsets = list(accumulate((end - low for low, end in ranges), initial=start))
    return Version(source, file, size, header, ranges, offsets)


def _damaged() -> Damaged:
    return Damaged("a large file of the environment is damaged", hint="Run `hutch fsck --repair`.")
