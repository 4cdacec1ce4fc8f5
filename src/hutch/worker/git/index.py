"""Reading the index of an environment's .git, without running git on it.

The environment writes that file, so it may hold anything. See gitformat-index(5).
"""

import os
import re
import stat
import struct
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

from hutch.worker.layers.deltas import open_contents
from hutch.worker.layers.view import Found, View

INDEX_FILE = b".git/index"

_LARGEST = 256 << 20
_LONGEST_PATH = 3000
_ID_SIZES = {"sha1": 20, "sha256": 32}
_STAT_SIZE = 40
_EXTENDED, _SKIP_WORKTREE = 0x40, 0x40
_UNSAFE_PATH = re.compile(rb"(?:\A|/)(?:\.{0,2}(?:/|\Z)|[^/]{256})")
_CACHED_TREE = re.compile(rb"([^\0]{0,255})\0(-?\d{1,10}) (\d{1,10})\n")


class IndexEntry(NamedTuple):
    mode: bytes
    oid: str
    mtime: int
    size: int
    is_skipped: bool
    """Git does not look for the file in the work tree."""

    def is_fresh(self, found: Found) -> bool:
        """Whether git takes the file to be unchanged, and so does not read it."""
        return (self.mtime, self.size) == (int(found.status.st_mtime), found.status.st_size)


class Index:
    def __init__(self, records: list[bytes], cached_trees: bytes, id_size: int) -> None:
        """A record is a path, a NUL, and the bytes that precede the path in the file."""
        self._records = sorted(records)
        self._cached_trees = cached_trees
        self._id_size = id_size

    def find(self, path: bytes) -> IndexEntry | None:
        """For a path with a conflict, this is any one of its entries."""
        at = bisect_left(self._records, key := path + b"\0")
        if at == len(self._records) or not self._records[at].startswith(key):
            return None
        header, id_end = self._records[at][len(key) :], _STAT_SIZE + self._id_size
        mtime, mode, size = struct.unpack_from(">8xI12xI8xI", header)
        is_skipped = len(header) > id_end + 2 and bool(header[id_end + 2] & _SKIP_WORKTREE)
        return IndexEntry(b"%o" % mode, header[_STAT_SIZE:id_end].hex(), mtime, size, is_skipped)

    def skips(self, path: bytes) -> bool:
        """Whether a sparse checkout leaves a file out. A sparse index lists only its folder."""
        entry = self.find(path)
        while entry is None and (path := path.rpartition(b"/")[0]):
            entry = self.find(path + b"/")
        return entry is not None and entry.is_skipped

    def changed_paths(self, other: "Index | None") -> list[bytes]:
        """The paths whose entries differ from those of another index, and that a file can have."""
        records = set(self._records).symmetric_difference(other._records if other else ())
        paths = {record[: record.index(0)] for record in records}
        return sorted(p for p in paths if len(p) < _LONGEST_PATH and not _UNSAFE_PATH.search(p))

    @cached_property
    def trees(self) -> dict[bytes, str]:
        """The tree of each folder in which nothing was staged since git last wrote one."""
        data, at = self._cached_trees, 0
        trees: dict[bytes, str] = {}
        parents: list[tuple[bytes, int]] = []
        while found := _CACHED_TREE.match(data, at):
            at, path = found.end(), found[1]
            if parents:
                parent, remaining = parents.pop()
                path = parent + b"/" + path if parent else path
                parents += [(parent, remaining - 1)] * (remaining > 1)
            if len(path) > _LONGEST_PATH or len(trees) * _LONGEST_PATH > 4 * _LARGEST:
                break
            if int(found[2]) >= 0:
                trees[path] = data[at : (at := at + self._id_size)].hex()
            parents += [(path, int(found[3]))] * (int(found[3]) > 0)
        return trees


def read_index(view: View, git_folder: str, algorithm: str) -> Index | None:
    """None if there is no index, or none that git could read."""
    try:
        if (own := _read(view.find(f"{git_folder}/index"), _ID_SIZES[algorithm])) is None:
            return None
        if own.shared_name is None:
            return own.index
        shared = _read(view.find(f"{git_folder}/{own.shared_name}"), own.id_size)
        return own.joined_with(shared) if shared else None
    except (ValueError, IndexError, struct.error):
        return None


class _IndexFile:
    def __init__(self, data: bytes, id_size: int) -> None:
        self.id_size = id_size
        signature, version, count = struct.unpack_from(">4sII", data)
        if signature != b"DIRC" or version not in (2, 3, 4):
            raise ValueError("not an index")
        self.records, at = _records(data, version, count, id_size)
        extensions: dict[bytes, bytes] = {}
        while at + 8 <= len(data) - id_size:
            name, size = struct.unpack_from(">4sI", data, at)
            extensions[name] = data[at + 8 : (at := at + 8 + size)]
        self._cached_trees = extensions.get(b"TREE", b"")
        self._link = extensions.get(b"link", b"")
        shared = self._link[:id_size]
        self.shared_name = f"sharedindex.{shared.hex()}" if any(shared) else None

    @cached_property
    def index(self) -> Index:
        return Index(self.records, self._cached_trees, self.id_size)

    def joined_with(self, shared: "_IndexFile") -> Index:
        """A split index has the replacements first, without their paths, and then new entries."""
        records, own, count = list(shared.records), iter(self.records), len(shared.records)
        deleted, at = _bitmap(self._link, self.id_size, count)
        for position in _bitmap(self._link, at, count)[0]:
            records[position] = records[position].partition(b"\0")[0] + next(own, b"")
        for position in deleted:
            records[position] = b""
        kept = [record for record in (*records, *own) if b"\0" in record]
        return Index(kept, self._cached_trees, self.id_size)


def _read(found: Found | None, id_size: int) -> _IndexFile | None:
    if found is None or not stat.S_ISREG(found.status.st_mode) or found.status.st_size > _LARGEST:
        return None
    return _parsed(found.source, (found.status.st_ino, found.status.st_ctime_ns), id_size)


@lru_cache(maxsize=8)
def _parsed(source: str, version: tuple[int, int], id_size: int) -> _IndexFile:
    with open_contents(source, os.lstat(source)) as file:
        return _IndexFile(file.read(), id_size)


def _records(data: bytes, version: int, count: int, id_size: int) -> tuple[list[bytes], int]:
    """The entries, and the offset after them."""
    records, at, path, flags, total = [], 12, b"", _STAT_SIZE + id_size, 0
    for _ in range(count):
        start = at + flags + (4 if data[at + flags] & _EXTENDED else 2)
        header = data[at:start]
        if version == 4:
            dropped, start = _number(data, start)
            end = data.index(0, start)
            path, at = path[: max(len(path) - dropped, 0)] + data[start:end], end + 1
            # Each path repeats a part of the one before, so a small file can stand for a lot.
            if (total := total + len(path)) > _LARGEST:
                raise ValueError("too large")
        else:
            end = data.index(0, start)
            path, at = data[start:end], at + ((end - at + 8) & ~7)
        records.append(path + b"\0" + header)
    return records, at


def _number(data: bytes, start: int) -> tuple[int, int]:
    """One of git's variable-length numbers, and the offset after it."""
    value = -1
    for at in range(start, start + 4):
        value = (value + 1) << 7 | data[at] & 0x7F
        if data[at] < 0x80:
            return value, at + 1
    raise ValueError("too large")


def _bitmap(data: bytes, at: int, limit: int) -> tuple[list[int], int]:
    """The set bits of an EWAH bitmap that are below `limit`, and the offset after it."""
    (count,) = struct.unpack_from(">4xI", data, at)
    words = (word for (word,) in struct.iter_unpack(">Q", data[at + 8 : at + 8 + 8 * count]))
    return list(_set_bits(words, limit)), at + 12 + 8 * count


def _set_bits(words: Iterator[int], limit: int) -> Iterator[int]:
    position = literals = 0
    for word in words:
        if position >= limit:
            return
        if literals:
            yield from (position + bit for bit in range(64) if word >> bit & 1)
            position, literals = position + 64, literals - 1
        else:
            end = position + 64 * (word >> 1 & 0xFFFFFFFF)
            yield from range(position, min(end, limit)) if word & 1 else ()
            position, literals = end, word >> 33
