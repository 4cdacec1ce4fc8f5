"""Telling a linked file that overlayfs has copied up from a new file that took its name.

Only the first differs from an ordinary machine. overlayfs copies the flag that turns access times
off, and `cp`, `sed -i` and editors do not. So that flag is set on every file with several names.
"""

import fcntl
import os
import struct
from contextlib import suppress

from hutch.worker.system import linux

_GET_FLAGS, _SET_FLAGS, _NO_ATIME = 0x80086601, 0x40086602, 0x80
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_FLAGS = struct.Struct("i4x")


def mark(path: str) -> None:
    with suppress(OSError), linux.descriptor(os.open(path, _READ)) as file:
        fcntl.ioctl(file, _SET_FLAGS, _FLAGS.pack(_flags(file) | _NO_ATIME))


def is_marked(path: str) -> bool:
    """Always false before Linux 5.15, which does not copy the flag."""
    with suppress(OSError), linux.descriptor(os.open(path, _READ)) as file:
        return bool(_flags(file) & _NO_ATIME) and linux.kernel_version() >= (5, 15)
    return False


def _flags(file: int) -> int:
    return int(_FLAGS.unpack(fcntl.ioctl(file, _GET_FLAGS, _FLAGS.pack(0)))[0])
