"""Reading or replacing one file of a stack without mounting it, which would take most of a step."""

import errno
import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

from hutch.worker.layers.copier import copy_attributes, copy_permissions, extended_attributes
from hutch.worker.layers.store import missing_layer
from hutch.worker.layers.view import Found, View


@dataclass(frozen=True)
class PlainFile:
    """A regular file, or the place for one, with no link on the way to it."""

    names: list[str]
    folders: list[Found]
    """Those above it that exist, from the top."""
    old: Found | None

    @classmethod
    def find(cls, view: View, path: str) -> Self | None:
        """None where it takes the kernel to say what a path means, or what is wrong with it."""
        names = [name for name in path.split("/") if name not in ("", ".")]
        if not names or ".." in names or "\0" in path or path.endswith(("/", "/.")):
            return None
        folders: list[Found] = []
        try:
            while found := view.find("/".join(names[: len(folders) + 1])):
                mode = found.status.st_mode
                if len(folders) + 1 == len(names):
                    is_plain = stat.S_ISREG(mode) and not mode & (stat.S_ISUID | stat.S_ISGID)
                    has_one_name = found.status.st_nlink == 1
                    return cls(names, folders, found) if is_plain and has_one_name else None
                if not stat.S_ISDIR(mode):
                    return None
                folders.append(found)
        except OSError:
            return None
        # Such a folder hands its group or its access list down to what is made in it.
        if folders and (folders[-1].status.st_mode & stat.S_ISGID or _has_default_acl(folders[-1])):
            return None
        return cls(names, folders, None)

    def open(self) -> BinaryIO:
        if self.old is None:
            raise FileNotFoundError(errno.ENOENT, "")
        try:
            return self.old.open()
        except FileNotFoundError:
            raise missing_layer() from None

    def write(self, layer: Path, chunks: Iterable[bytes], owner: tuple[int, int]) -> None:
        """Leave in an empty layer what overlayfs would. What is new belongs to `owner`."""
        target = str(layer)
        copied: list[tuple[Found, str]] = []
        for name, folder in zip(self.names, self.folders, strict=False):
            os.mkdir(target := f"{target}/{name}")
            copied.append((folder, target))
        if copied and not self.old:  # This one gains an entry, and so has a new time.
            copy_permissions(copied[-1][0].source, target, copied.pop()[0].status)
        for name in self.names[len(self.folders) : -1]:
            os.mkdir(target := f"{target}/{name}", 0o755)
            os.chown(target, *owner)
        target = f"{target}/{self.names[-1]}"
        with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644), "wb") as file:
            if self.old:
                copy_permissions(self.old.source, target, self.old.status)
            else:
                os.chown(target, *owner)
            file.writelines(chunks)
        for folder, target in copied:
            copy_attributes(folder.source, target, folder.status)


def _has_default_acl(folder: Found) -> bool:
    return "system.posix_acl_default" in extended_attributes(folder.source)
