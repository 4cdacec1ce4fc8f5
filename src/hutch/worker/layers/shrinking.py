"""Making a draft cost what changed. overlayfs copies a whole file up when it is opened to write."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hutch.errors import Damaged
from hutch.worker.layers.copier import copy_attributes, extended_attributes
from hutch.worker.layers.delta_writer import DeltaWriter, changed_blocks
from hutch.worker.layers.deltas import SMALLEST, Contents, is_delta, size_when_whole
from hutch.worker.layers.store import LayerStore, Stack
from hutch.worker.layers.view import Change, Found, View, changes_in, is_opaque
from hutch.worker.system.disk import remove_tree

_MOST_REPLACED = 256


def shrink(
    store: LayerStore,
    draft: Path,
    stack: Stack,
    base_depth: int,
    *,
    has_limit: bool,
    for_mount: bool = True,
) -> Path | None:
    """Drop the files that `stack` has already, and turn large ones that differ little into deltas.

    Returns None if nothing is left of the draft. With `for_mount`, whole copies are kept.
    """
    below, large = store.view(stack, cached=True), list[tuple[str, Found]]()
    folders: dict[str, os.stat_result] = {}
    touched: set[str] = set()
    replaced: dict[str, int] = {}
    with suppress(OSError):  # Such as for a path that is too long. The draft is right as it is.
        for path, new, old, shows_through in _versions(draft, below, folders):
            has_one_name = old and new.status.st_nlink == old.status.st_nlink == 1
            is_same = old and shows_through and has_one_name and is_same_file(new, old)
            if old and is_same and size_when_whole(*new) <= size_when_whole(*old) + SMALLEST:
                touched.add(os.path.dirname(path))
                os.unlink(new.source)
            elif not is_delta(*new):
                if new.status.st_size >= SMALLEST:
                    large.append((path, new))
                if old and old.status.st_size >= SMALLEST and len(replaced) < _MOST_REPLACED:
                    replaced[path] = old.status.st_size
        for path, new in sorted(large, key=lambda each: -each[1].status.st_size):
            touched.add(os.path.dirname(path))
            origins = [path, *_renamed_from(path, new.status.st_size, replaced)]
            writer = DeltaWriter(store, stack[base_depth:], draft, has_limit=has_limit)
            _to_delta(store, writer, origins, new, for_mount)
    for path, status in reversed(folders.items()):
        if path in touched:
            os.utime(folder := f"{draft}/{path}", ns=(status.st_atime_ns, status.st_mtime_ns))
            if not (os.listdir(folder) or _adds_anything(Found(folder, status), below.find(path))):
                touched.add(os.path.dirname(path))
                os.rmdir(folder)
    if touched and not os.listdir(draft):
        store.discard(draft)
        return None
    return draft


def replaced_bytes(upper: Path, below: View) -> int:
    """How much the files of `below` take that an upper folder has copied, replaced or deleted."""
    size, pending = 0, [""]
    for folder in pending:
        # It may be changing meanwhile.
        with suppress(Damaged, OSError), os.scandir(f"{upper}/{folder}") as listing:
            for entry in listing:
                if not (old := below.find(path := folder + entry.name)):
                    continue
                was_folder = stat.S_ISDIR(old.status.st_mode)
                if was_folder and entry.is_dir(follow_symlinks=False) and not is_opaque(entry.path):
                    pending.append(f"{path}/")
                else:
                    files = (found for _, found in below.walk(path)) if was_folder else [old]
                    size += sum(size_when_whole(*it) for it in files if it.status.st_nlink == 1)
    return size


def visible_bytes(view: View) -> int:
    """The disk that its layers would take if they were merged."""
    files = {(found.status.st_dev, found.status.st_ino): found for _, found in view.walk()}
    return sum(size_when_whole(*found) for found in files.values())


def real_changes(layer: Path, below: View) -> Iterator[Change]:
    """`changes_in` a layer, but for files of which only the link count can differ."""
    for change in changes_in(layer, below):
        old = below.find(change.path) if change.kind == "modified" else None
        source = f"{layer}/{change.path}"
        if not (old and is_same_file(Found(source, os.lstat(source)), old)):
            yield change


def is_same_file(new: Found, old: Found) -> bool:
    if new.status.st_size != old.status.st_size or not _has_same_attributes(new, old):
        return False
    if stat.S_ISLNK(new.status.st_mode):
        return os.readlink(new.source) == os.readlink(old.source)
    if not stat.S_ISREG(new.status.st_mode):
        return new.status.st_rdev == old.status.st_rdev
    with suppress(Damaged), Contents(new.source) as now, Contents(old.source) as before:
        return not any(changed_blocks(now, before))
    return False


def _versions(
    draft: Path, below: View, folders: dict[str, os.stat_result]
) -> Iterator[tuple[str, Found, Found | None, bool]]:
    """Each file's path, both of its versions, and whether the old one would show without the new.

    New folders are not entered. The others are added to `folders`, each after its parent.
    """
    pending = [("", True)]
    for folder, shows_through in pending:
        with os.scandir(f"{draft}/{folder}") as listing:
            entries = list(listing)
        for entry in entries:
            try:
                status = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            old = below.find(path := folder + entry.name)
            if not stat.S_ISDIR(status.st_mode):
                yield path, Found(entry.path, status), old, shows_through
            elif old and stat.S_ISDIR(old.status.st_mode):
                folders[path] = status
                pending.append((f"{path}/", shows_through and not is_opaque(entry.path)))


def _renamed_from(path: str, size: int, replaced: dict[str, int]) -> list[str]:
    """The likeliest earlier path, if any. Logs are rotated, and PostgreSQL reuses its log files."""
    similar = [it for it in replaced if it != path and size // 2 <= replaced[it] <= 2 * size]
    return sorted(similar, key=lambda each: abs(replaced[each] - size))[:1]


def _to_delta(
    store: LayerStore, writer: DeltaWriter, origins: list[str], file: Found, keeps_copy: bool
) -> None:
    """`origins` are the paths at which to look for a base. The first is the file's own."""
    delta = store.inode_pool.new_name()
    try:
        attempts = (writer.write(origins[0], *file, delta, each) for each in origins)
        if header := next(filter(None, attempts), None):
            copy_attributes(file.source, delta, file.status)

            def swap(copy: str) -> None:
                os.link(file.source, copy)
                os.rename(delta, file.source)

            if keeps_copy:
                store.whole_copies.acquire(header, swap)
                store.whole_copies.release(header)
            else:
                os.rename(delta, file.source)
    finally:
        remove_tree(delta)


def _adds_anything(empty_folder: Found, old: Found | None) -> bool:
    return not old or is_opaque(empty_folder.source) or not _has_same_attributes(empty_folder, old)


def _has_same_attributes(new: Found, old: Found) -> bool:
    now, before = (
        (it.st_mtime_ns, it.st_mode, it.st_uid, it.st_gid) for it in (new.status, old.status)
    )
    return now == before and extended_attributes(new.source) == extended_attributes(old.source)
