"""Reading, comparing and editing git trees, at the cost of the folders that are touched."""

import re
import threading
from collections import OrderedDict, deque
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from hutch.worker.git.objects import Objects

FOLDER, FILE, PROGRAM, LINK, SUBMODULE = b"40000", b"100644", b"100755", b"120000", b"160000"

_MOST_CACHED = 200_000
"""Entries, over all the trees that are kept parsed."""
_MOST_WRITTEN = 512
"""The next step replaces most trees that one writes, so only the newest of them are kept."""

Listing = dict[bytes, bytes]
"""A tree's entries as git stores them. A folder's key ends in a slash, which is how git sorts."""


class Entry(NamedTuple):
    mode: bytes
    oid: str


class Difference(NamedTuple):
    path: bytes
    old: Entry | None
    new: Entry | None


class Trees:
    def __init__(self, objects: Objects) -> None:
        self.objects = objects
        self._cache: OrderedDict[str, Listing] = OrderedDict()
        self._cached_entries = 0
        self._written: deque[str] = deque()
        self._lock = threading.Lock()

    def listing(self, tree: str | None) -> Listing:
        """The result is cached and shared, so copy it before changing it."""
        if tree is None:
            return {}
        with self._lock:
            if tree in self._cache:
                self._cache.move_to_end(tree)
                return self._cache[tree]
        listing = {
            name + b"/" * (mode == FOLDER): raw
            for raw, mode, name in self._entry_pattern.findall(self.objects.read(tree))
        }
        self._add_to_cache(tree, listing)
        return listing

    def clear_cache(self) -> None:
        """After a repair, since what was read from a damaged object is wrong."""
        with self._lock:
            self._cache.clear()
            self._cached_entries = 0

    def write(self, listing: Listing) -> str:
        tree = self.objects.write(b"tree", b"".join(map(listing.__getitem__, sorted(listing))))
        self._add_to_cache(tree, listing)
        with self._lock:
            self._written.append(tree)
            oldest = self._written.popleft() if len(self._written) > _MOST_WRITTEN else None
            if oldest and oldest in self._cache:
                self._cached_entries -= len(self._cache.pop(oldest)) + 5
        return tree

    def entries(self, tree: str | None) -> Iterator[tuple[bytes, Entry]]:
        return ((key.rstrip(b"/"), _parsed(raw)) for key, raw in self.listing(tree).items())

    def find(self, tree: str | None, path: bytes) -> Entry | None:
        entry = Entry(FOLDER, tree) if tree else None
        for name in path.split(b"/"):
            entry = _lookup(self.listing(_subtree(entry)), name)
        return entry

    def files(self, path: bytes, entry: Entry | None) -> Iterator[tuple[bytes, Entry]]:
        """An entry itself, or all that is in it if it is a folder."""
        pending = [(path, entry)] if entry else []
        while pending:
            path, entry = pending.pop()
            if entry.mode == FOLDER:
                inside = [(join(path, name), each) for name, each in self.entries(entry.oid)]
                pending += reversed(inside)
            else:
                yield path, entry

    def differences(self, old: str | None, new: str | None) -> Iterator[Difference]:
        """The entries that differ. A folder that only one side has is reported as a whole."""
        pending = [(b"", old, new)]
        while pending:
            folder, old, new = pending.pop()
            left, right = self.listing(old), self.listing(new)
            for name in sorted({key.rstrip(b"/") for key, _ in left.items() ^ right.items()}):
                before, after = _lookup(left, name), _lookup(right, name)
                if _subtree(before) and _subtree(after):
                    pending.append((join(folder, name), _subtree(before), _subtree(after)))
                elif before != after:
                    yield Difference(join(folder, name), before, after)

    def changed_files(self, old: str | None, new: str | None) -> Iterator[Difference]:
        for path, before, after in self.differences(old, new):
            if _subtree(before) or _subtree(after):
                yield from (
                    Difference(each, entry, None) for each, entry in self.files(path, before)
                )
                yield from (
                    Difference(each, None, entry) for each, entry in self.files(path, after)
                )
            else:
                yield Difference(path, before, after)

    @cached_property
    def _entry_pattern(self) -> re.Pattern[bytes]:
        size = 32 if self.objects.algorithm == "sha256" else 20
        return re.compile(rb"(0*([0-7]+) ([^\0]+)\0.{%d})" % size, re.DOTALL)

    def _add_to_cache(self, tree: str, listing: Listing) -> None:
        with self._lock:
            if tree not in self._cache:
                self._cache[tree] = listing
                self._cached_entries += len(listing) + 5
            while self._cached_entries > _MOST_CACHED and len(self._cache) > 8:
                self._cached_entries -= len(self._cache.popitem(last=False)[1]) + 5


class TreeEditor:
    """A tree with changes that are not written yet."""

    def __init__(self, trees: Trees, tree: str | None) -> None:
        self._trees = trees
        self._tree = tree
        self._open: dict[bytes, Listing] = {}

    def set(self, path: bytes, entry: Entry | None) -> None:
        """Put an entry in place of whatever is at a path. None removes it."""
        folder, _, name = path.rpartition(b"/")
        listing = self._opened(folder)
        if listing.pop(name + b"/", None) or path in self._open:
            for inner in [each for each in self._open if (each + b"/").startswith(path + b"/")]:
                del self._open[inner]
        listing.pop(name, None)
        if entry:
            _put(listing, name, entry)

    def write(self) -> str:
        """Write the changed trees and return the root's id. Editing can go on afterwards."""
        for path in sorted(self._open, key=len, reverse=True):
            listing = self._open.pop(path)
            folder, _, name = path.rpartition(b"/")
            if not path:
                self._tree = self._trees.write(listing)
            elif listing:
                self._open[folder].pop(name, None)
                _put(self._open[folder], name, Entry(FOLDER, self._trees.write(listing)))
            else:
                self._open[folder].pop(name + b"/", None)
        return self._tree or self._trees.write({})

    def _opened(self, folder: bytes) -> Listing:
        if folder not in self._open:
            if not self._open:
                self._open[b""] = dict(self._trees.listing(self._tree))
            path = b""
            for name in folder.split(b"/") if folder else ():
                above, path = self._open[path], join(path, name)
                if path not in self._open:
                    self._open[path] = dict(self._trees.listing(_subtree(_lookup(above, name))))
        return self._open[folder]


def join(folder: bytes, name: bytes) -> bytes:
    return folder + b"/" + name if folder else name


def _subtree(entry: Entry | None) -> str | None:
    return entry.oid if entry and entry.mode == FOLDER else None


def _lookup(listing: Listing, name: bytes) -> Entry | None:
    raw = listing.get(name) or listing.get(name + b"/")
    return _parsed(raw) if raw else None


def _parsed(raw: bytes) -> Entry:
    head, _, oid = raw.partition(b"\0")
    return Entry(head.partition(b" ")[0].lstrip(b"0"), oid.hex())


def _put(listing: Listing, name: bytes, entry: Entry) -> None:
    key = name + b"/" if entry.mode == FOLDER else name
    listing[key] = b"%b %b\0%b" % (entry.mode, name, bytes.fromhex(entry.oid))
