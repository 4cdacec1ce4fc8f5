"""Keeping hard links linked from step to step.

In a user namespace, overlayfs copies up only the name that is written to, and the file's other
names keep the old contents. So a few small linked files are put into the upper folder before it is
mounted, and those that have not changed are left out of the layers that are made from it. That
keeps their link counts exact, and slows no system call. `LinkJoiner` looks after any others.
"""

import os
import posixpath
import stat
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from hutch.worker.layers.copier import copy_files, extended_attributes
from hutch.worker.layers.link_index import MAX_BYTES, MAX_NAMES, listed_links
from hutch.worker.layers.store import LayerStore, Stack
from hutch.worker.layers.view import Found, View, is_opaque
from hutch.worker.system.disk import tree_size


class LinkCopies:
    def __init__(
        self, store: LayerStore, stack: Stack, upper: Path, covered: Sequence[str]
    ) -> None:
        """Copy the stack's linked files, and the folders above them, into an empty `upper`.

        Names at or below the `covered` paths are left out, so that no link can write to them.
        """
        self._upper = upper
        self.has_all = True
        """Whether every linked file of the stack was copied."""
        view = store.view(stack, cached=True)
        files = self._choose([f"{store.folder}/{layer}" for layer in stack], view, covered)
        self.files = list(files)
        folders = copy_files(view, files, upper)
        self.size = tree_size(upper).bytes if files else 0
        """The disk that the copies take."""
        self._unchanged = {path: self._signature(path) for path in (*files, *reversed(folders))}
        """Each path comes before the folder that holds it."""

    def check(self) -> Collection[str]:
        """See which of the copies have changed in the upper folder. Returns the others."""
        # For good: once a layer has the changed version, changing it back is a change too.
        self._unchanged = {
            path: signature
            for path, signature in self._unchanged.items()
            if signature == self._signature(path)
        }
        return self._unchanged

    def drop_unchanged(self, draft: Path) -> None:
        """`draft` is the upper folder, or what has changed in it. Call `check` first."""
        for path in self._unchanged:
            # The draft may lack it, and a folder stays if anything in it has changed.
            with suppress(OSError):
                if found := View([draft]).find(path):
                    above = os.lstat(folder := posixpath.dirname(found.source))
                    (os.rmdir if stat.S_ISDIR(found.status.st_mode) else os.unlink)(found.source)
                    os.utime(folder, ns=(above.st_atime_ns, above.st_mtime_ns))

    def _choose(self, layers: list[str], view: View, covered: Sequence[str]) -> dict[str, Found]:
        """Each file with all of its names that are still there, from the newest layer down."""
        prefixes = tuple(f"{path.strip('/')}/" for path in covered)
        files: dict[str, Found] = {}
        bytes_left = MAX_BYTES
        for layer in reversed(layers):
            groups = listed_links(layer)
            self.has_all &= groups is not None
            for group in groups or ():
                names = {
                    path: found
                    for path in group
                    if not f"{path}/".startswith(prefixes)
                    and (found := view.find(path))
                    and found.source == f"{layer}/{path}"
                }
                size = max((found.status.st_size for found in names.values()), default=0)
                if len(files) + len(names) <= MAX_NAMES and size <= bytes_left:
                    files |= names
                    bytes_left -= size
                else:
                    self.has_all &= len(names) < 2
        return files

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
