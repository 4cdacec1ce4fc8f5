"""Keeping hard links linked from step to step.

In a user namespace, overlayfs copies up only the name that is written to, and the file's other
names keep the old contents. So linked files are put into the upper folder before it is mounted,
and those that have not changed are left out of the layers that are made from it.
"""

import os
import posixpath
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from hutch.worker.layers.copier import copy_files, extended_attributes
from hutch.worker.layers.link_index import MAX_BYTES, MAX_NAMES, read_index
from hutch.worker.layers.link_marks import is_marked
from hutch.worker.layers.store import LayerStore, Stack
from hutch.worker.layers.view import Found, View, is_opaque

Entry = os.DirEntry[str]


class LinkCopies:
    def __init__(self, store: LayerStore, stack: Stack, upper: Path) -> None:
        """Copy the stack's linked files, and the folders above them, into an empty `upper`."""
        self._upper = upper
        self._store, self._stack = store, stack
        view = store.view(stack, cached=True)
        files = dict(_linked_files(store, stack, view))
        folders = copy_files(view, files, upper)
        self._unchanged = {path: self._signature(path) for path in (*files, *reversed(folders))}
        """Each path comes before the folder that holds it."""
        self._accounted_for = set(files)

    def check(self) -> None:
        """See which of the copies have changed in the upper folder."""
        # For good: once a layer has the changed version, changing it back is a change too.
        self._unchanged = {
            path: signature
            for path, signature in self._unchanged.items()
            if signature == self._signature(path)
        }

    def drop_unchanged(self, draft: Path) -> None:
        """`draft` is the upper folder, or what has changed in it. Call `check` first."""
        for path in self._unchanged:
            # The draft may lack it, and a folder stays if anything in it has changed.
            with suppress(OSError):
                if found := View([draft]).find(path):
                    above = os.lstat(folder := posixpath.dirname(found.source))
                    (os.rmdir if stat.S_ISDIR(found.status.st_mode) else os.unlink)(found.source)
                    os.utime(folder, ns=(above.st_atime_ns, above.st_mtime_ns))

    def separated(self, draft: Path) -> list[str]:
        """The files that were copied up without their other names. Each comes once."""
        below = self._store.view(self._stack, cached=True)
        copies: dict[tuple[int, int], list[tuple[str, Found]]] = {}
        may_have_moved = False
        for path, new, old in self._over_links(draft, below):
            if not new.is_file(follow_symlinks=False):
                may_have_moved |= is_marked(old.source)
            elif self._is_copy(path, new) if is_marked(old.source) else new.stat().st_nlink == 1:
                copies.setdefault((old.status.st_ino, new.inode()), []).append((path, old))
        found = [
            path
            for names in copies.values()
            for path, old in names
            if len(names) < old.status.st_nlink
        ]
        if may_have_moved:
            found += (
                path
                for path, new in _files(draft, lambda *_: True)
                if not below.find(path) and self._is_copy(path, new)
            )
        self._accounted_for.update(found := [p for p in found if p not in self._accounted_for])
        return sorted(found)

    def _over_links(self, draft: Path, below: View) -> Iterator[tuple[str, Entry, Found]]:
        """What the draft has in place of linked files that were not copied, with the old file."""

        def is_merged(path: str, folder: Entry) -> bool:
            return bool(below.folders(path)) and not is_opaque(folder.path)

        for path, new in _files(draft, is_merged):
            old = None if path in self._accounted_for else below.find(path)
            if old and old.status.st_nlink > 1 and stat.S_ISREG(old.status.st_mode):
                yield path, new, old

    def _is_copy(self, path: str, new: Entry) -> bool:
        # A draft's own copy of a file that is still in the upper folder lacks the mark.
        original = View([self._upper]).find(path)
        source = original.source if original else new.path
        return new.is_file(follow_symlinks=False) and is_marked(source)

    def _signature(self, path: str) -> object:
        if (found := View([self._upper]).find(path)) is None:
            return None
        source, status = found
        # Looking a folder up gives it an attribute of overlayfs's, which moves its ctime.
        is_folder = stat.S_ISDIR(status.st_mode)
        return (
            (status.st_ino, status.st_mode, status.st_uid, status.st_gid, status.st_mtime_ns),
            is_opaque(source) if is_folder else (status.st_ctime_ns, status.st_nlink),
            extended_attributes(source),
        )


def _files(draft: Path, enters: Callable[[str, Entry], bool]) -> Iterator[tuple[str, Entry]]:
    pending = [""]
    while pending:
        # A path may be too long, for which the step is refused.
        with suppress(OSError), os.scandir(f"{draft}/{(folder := pending.pop())}") as listing:
            for entry in listing:
                path = folder + entry.name
                if not entry.is_dir(follow_symlinks=False):
                    yield path, entry
                elif enters(path, entry):
                    pending.append(f"{path}/")


def _linked_files(store: LayerStore, stack: Stack, view: View) -> Iterator[tuple[str, Found]]:
    """Each file with all of its names that are still there, from the newest layer down."""
    names_left, bytes_left = MAX_NAMES, MAX_BYTES
    for layer in reversed(stack):
        for group in read_index(folder := f"{store.folder}/{layer}"):
            names = [
                (path, found)
                for path in group
                if (found := view.find(path)) and found.source == f"{folder}/{path}"
            ]
            if 0 < len(names) <= names_left and (size := names[0][1].status.st_size) <= bytes_left:
                names_left, bytes_left = names_left - len(names), bytes_left - size
                yield from names
