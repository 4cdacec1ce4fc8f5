"""Files that were copied up and did not change, as when one is only opened for writing."""

import os
import stat
from collections.abc import Iterator
from filecmp import cmp
from pathlib import Path

from hutch.worker.layers.copier import extended_attributes
from hutch.worker.layers.view import Change, Found, View, changes_in


def real_changes(layer: Path, below: View) -> Iterator[Change]:
    """`changes_in` a layer, but for files of which only the link count can differ."""
    for change in changes_in(layer, below):
        old = below.find(change.path) if change.kind == "modified" else None
        source = f"{layer}/{change.path}"
        if not (old and is_same_file(Found(source, os.lstat(source)), old)):
            yield change


def is_same_file(new: Found, old: Found) -> bool:
    if _attributes(new.status) != _attributes(old.status):
        return False
    if extended_attributes(new.source) != extended_attributes(old.source):
        return False
    if stat.S_ISLNK(new.status.st_mode):
        return os.readlink(new.source) == os.readlink(old.source)
    return not stat.S_ISREG(new.status.st_mode) or cmp(new.source, old.source, shallow=False)


def _attributes(status: os.stat_result) -> tuple[int, ...]:
    owner = status.st_uid, status.st_gid
    return status.st_mode, *owner, status.st_size, status.st_mtime_ns, status.st_rdev
