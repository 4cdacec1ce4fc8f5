"""The paths that a system call of another process is about to change, as that process has them."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress

from hutch.worker.sandbox.oci.targets import COPYING_UP, open_path, open_target, read_string
from hutch.worker.system.linux import descriptor

_Name = tuple[int | None, int]
"""Which arguments hold the folder to start from, and the path."""

_CREATED: dict[str, _Name] = {
    **dict.fromkeys(("creat", "mkdir", "mknod", "open"), (None, 0)),
    **dict.fromkeys(("mkdirat", "mknodat", "openat", "openat2"), (0, 1)),
    **dict.fromkeys(("link", "symlink"), (None, 1)),
    "linkat": (2, 3),
    "symlinkat": (1, 2),
}
_REPLACED: dict[str, _Name] = {
    **dict.fromkeys(("rmdir", "unlink"), (None, 0)),
    **dict.fromkeys(("renameat", "renameat2"), (2, 3)),
    "rename": (None, 1),
    "unlinkat": (0, 1),
}
_MOVED: dict[str, _Name] = {"rename": (None, 0), "renameat": (0, 1), "renameat2": (0, 1)}

CHANGING_NAMES = tuple(sorted({*_CREATED, *_REPLACED} - COPYING_UP))
"""With the calls that copy a file up, these are all that begin a change."""


def written_paths(pid: int, call: str, arguments: Sequence[int]) -> Iterator[tuple[str, bool]]:
    """Each with whether all below it changes too. Raises OSError if the call is going to fail."""
    if call in _MOVED:
        yield _entry(pid, arguments, _MOVED[call])[0], True
    if call in _REPLACED:
        path, is_filled = _entry(pid, arguments, _REPLACED[call])
        if not is_filled:
            yield path, True
        return
    if call in COPYING_UP and call != "flock":
        with suppress(FileNotFoundError):
            if (file := open_target(pid, call, arguments)) is None:
                return
            with descriptor(file):
                yield os.readlink(f"/proc/self/fd/{file}"), False
            if not call.startswith("link"):
                return
    if call in _CREATED:
        yield _entry(pid, arguments, _CREATED[call])[0], False


def _entry(pid: int, arguments: Sequence[int], name: _Name) -> tuple[str, bool]:
    """Its path with the links above it resolved, and whether it is a folder that is not empty."""
    with descriptor(os.open(f"/proc/{pid}/mem", os.O_RDONLY)) as memory:
        above, last = posixpath.split(
            os.fsdecode(read_string(memory, arguments[name[1]])).rstrip("/")
        )
    start, is_filled = None if name[0] is None else arguments[name[0]], False
    with descriptor(open_path(pid, start, above, True)) as parent:
        flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
        with (
            suppress(OSError),
            descriptor(os.open(last, flags, dir_fd=parent)) as folder,
            os.scandir(folder) as entries,
        ):
            is_filled = any(entries)
        return posixpath.join(os.readlink(f"/proc/self/fd/{parent}"), last), is_filled
