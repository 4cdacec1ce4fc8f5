"""The file that a system call of another process is about to change."""

import os
import posixpath
import re
import struct
from collections.abc import Sequence
from typing import NamedTuple

from hutch.worker.system import linux
from hutch.worker.system.linux import descriptor

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_SYMLINK_FOLLOW = -100 & 0xFFFFFFFF, 0x100, 0x400
_OWN_DESCRIPTOR = re.compile(r"/(?:proc/self|proc/thread-self|dev)/fd/([0-9]+)")
_OPEN_HOW = struct.Struct("3Q")
_PAGE = 4096


class _Form(NamedTuple):
    """Which arguments name the file, and which has the flag that reverses `follows`."""

    start: int | None
    path: int | None
    follows: bool = True
    flags: int = 0
    flag: int = 0


_FORMS = {
    name: form
    for names, form in {
        "creat truncate chmod chown utime utimes setxattr removexattr": _Form(None, 0),
        "link rename lchown lsetxattr lremovexattr": _Form(None, 0, False),
        "fchmod fchown fsetxattr fremovexattr ioctl flock": _Form(0, None),
        "fchmodat futimesat openat2": _Form(0, 1),
        "renameat renameat2": _Form(0, 1, False),
        "open": _Form(None, 0, True, 1, os.O_NOFOLLOW),
        "openat": _Form(0, 1, True, 2, os.O_NOFOLLOW),
        "fchmodat2 utimensat": _Form(0, 1, True, 3, _AT_SYMLINK_NOFOLLOW),
        "fchownat": _Form(0, 1, True, 4, _AT_SYMLINK_NOFOLLOW),
        "linkat": _Form(0, 1, False, 4, _AT_SYMLINK_FOLLOW),
    }.items()
    for name in names.split()
}
COPYING_UP = frozenset(_FORMS)
"""The calls for which overlayfs copies a file up, and `flock`, which holds on one name."""


def open_target(pid: int, call: str, arguments: Sequence[int]) -> int | None:
    """An `O_PATH` descriptor, or None for a call that only reads."""
    form, path = _FORMS[call], ""
    follows = form.follows != bool(arguments[form.flags] & form.flag)
    if form.path is not None and arguments[form.path]:
        with descriptor(os.open(f"/proc/{pid}/mem", os.O_RDONLY)) as memory:
            path = os.fsdecode(read_string(memory, arguments[form.path]))
            if call == "openat2":
                how = os.pread(memory, _OPEN_HOW.size, arguments[2]).ljust(_OPEN_HOW.size, b"\0")
                flags, _, resolve = _OPEN_HOW.unpack(how)
                if not flags & os.O_ACCMODE:
                    return None
                follows = not flags & os.O_NOFOLLOW
                path = path.lstrip("/") if resolve & linux.RESOLVE_IN_ROOT else path
    return open_path(pid, None if form.start is None else arguments[form.start], path, follows)


def open_path(pid: int, start: int | None, path: str, follows: bool) -> int:
    """As the process would find it, from its descriptor `start` or else its working folder."""
    number = _AT_FDCWD if start is None else start & 0xFFFFFFFF
    link = f"/proc/{pid}/cwd" if number == _AT_FDCWD else f"/proc/{pid}/fd/{number}"
    if own := _OWN_DESCRIPTOR.fullmatch(path):  # How the C library avoids following a link.
        return os.open(f"/proc/{pid}/fd/{own[1]}", os.O_PATH)
    if not path:
        return os.open(link, os.O_PATH)
    if not path.startswith("/"):
        top = os.readlink(f"/proc/{pid}/root").rstrip("/")
        path = posixpath.join(os.readlink(link).removeprefix(top), path)
    flags = os.O_PATH | (0 if follows else os.O_NOFOLLOW)
    with descriptor(os.open(f"/proc/{pid}/root", os.O_PATH)) as root:
        return linux.openat2(root, path, flags, linux.RESOLVE_IN_ROOT | linux.RESOLVE_NO_MAGICLINKS)


def read_string(memory: int, address: int) -> bytes:
    # A read that runs into an unmapped page returns the part before it.
    text, end, _ = os.pread(memory, 256, address).partition(b"\0")
    return text if end else os.pread(memory, _PAGE, address).partition(b"\0")[0]
