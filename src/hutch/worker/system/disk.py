"""Small file operations that many parts of the worker need."""

import errno
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_REMOVAL_ATTEMPTS = 10


class Size(NamedTuple):
    entries: int
    bytes: int


def tree_size(path: str | Path) -> Size:
    """The disk that a folder takes. It may be changing meanwhile."""
    entries = used = 0
    linked: set[int] = set()
    pending = [os.fspath(path)]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as listing:
            for entry in listing:
                with suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    entries += 1
                    if stat.S_ISDIR(status.st_mode):
                        pending.append(entry.path)
                    elif status.st_ino in linked:
                        continue
                    elif status.st_nlink > 1:
                        linked.add(status.st_ino)
                    used += status.st_blocks * 512
    return Size(entries, used)


def is_syncing() -> bool:
    """False for a store that need not outlive the machine."""
    return os.environ.get("HUTCH_SYNC") != "0"


def syncing_packs() -> tuple[str, ...]:
    """Git's options for a pack that replaces files which may have been on disk for long."""
    return ("-c", "core.fsync=pack,pack-metadata") if is_syncing() else ()


def remove_tree(path: str | Path) -> None:
    """Remove a file or a folder of any depth, following no link. A missing one is no error."""
    for _ in range(_REMOVAL_ATTEMPTS - 1):
        try:
            return _remove_tree(path)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTEMPTY):  # Others changed it meanwhile.
                raise
    return _remove_tree(path)


def empty_folder(path: Path) -> None:
    """The folder itself stays, since on a full disk it could not be made again."""
    for each in path.glob("*"):
        remove_tree(each)


def _remove_tree(path: str | Path) -> None:
    try:
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
            return
    except FileNotFoundError:
        return
    # By descriptor and without recursion: a tree may be deeper than a path can be long.
    flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
    current = os.open(path, flags)
    trail: list[tuple[str, list[str]]] = []
    try:
        pending = _remove_files(current)
        while pending or trail:
            name = pending.pop() if pending else ".."
            previous, current = current, os.open(name, flags, dir_fd=current)
            os.close(previous)
            if name == "..":
                name, pending = trail.pop()
                os.rmdir(name, dir_fd=current)
            else:
                trail.append((name, pending))
                pending = _remove_files(current)
    finally:
        os.close(current)
    os.rmdir(path)


def _remove_files(folder: int) -> list[str]:
    """Returns the names of the folders that are left."""
    folders = []
    with os.scandir(folder) as listing:
        for entry in listing:
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.name)
            else:
                os.unlink(entry.name, dir_fd=folder)
    return folders
