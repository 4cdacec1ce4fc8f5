"""Keeping hard links linked from step to step.

In a user namespace, overlayfs copies up only the name that is written to, and the file's other
names keep the old contents. So linked files are put into the upper folder before it is mounted,
and those that have not changed are left out of the layers that are made from it.
"""

import os
import posixpath
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hutch.worker.layers.copier import copy_files, extended_attributes
from hutch.worker.layers.link_index import MAX_BYTES, MAX_NAMES, read_index
from hutch.worker.layers.store import LayerStore, Stack
from hutch.worker.layers.view import Found, View, is_opaque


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
        """The changed files that have left links behind which were not copied. Each comes once."""
        below, found, pending = self._store.view(self._stack, cached=True), [], [""]
        while pending:
            # A path may be too long, for which the step is refused.
            with suppress(OSError), os.scandir(f"{draft}/{(folder := pending.pop())}") as listing:
                for entry in listing:
                    path = folder + entry.name
                    if entry.is_dir(follow_symlinks=False):
                        if below.folders(path) and not is_opaque(entry.path):
                            pending.append(f"{path}/")
                    elif path not in self._accounted_for and _left_links(entry, below.find(path)):
                        found.append(path)
        self._accounted_for.update(found)
        return sorted(found)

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


def _left_links(new: os.DirEntry[str], old: Found | None) -> bool:
    if old is None or old.status.st_nlink == 1 or not stat.S_ISREG(old.status.st_mode):
        return False
    return new.is_file(follow_symlinks=False) and new.stat().st_nlink == 1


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
