"""The system calls that Python's `os` lacks, or lacks when built for an old C library."""

import ctypes
import errno
import fcntl
import os
import re
import struct
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

CLONE_NEWNS = 0x00020000
CLONE_NEWUSER = 0x10000000
CLONE_NEWPID = 0x20000000
CLONE_NEWNET = 0x40000000

MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC = 1, 2, 4, 8
MS_BIND, MS_REC, MS_SLAVE = 1 << 12, 1 << 14, 1 << 19

RESOLVE_NO_XDEV, RESOLVE_NO_MAGICLINKS, RESOLVE_NO_SYMLINKS, RESOLVE_IN_ROOT = 1, 2, 4, 16

_AT_FDCWD, _AT_EMPTY_PATH, _AT_RECURSIVE = -100, 0x1000, 0x8000
_ATTR_RDONLY, _ATTR_NOSUID, _ATTR_NODEV, _ATTR_IDMAP = 1, 2, 4, 0x100000

# Calls added since Linux 5.1 have one number on every architecture.
_PIDFD_OPEN = 434
_OPEN_TREE, _MOVE_MOUNT, _OPENAT2, _MOUNT_SETATTR = 428, 429, 437, 442

_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 8

_libc = ctypes.CDLL(None, use_errno=True)
# A step calls it dozens of times, and `call` takes longer than the kernel does.
_long, _bytes = ctypes.c_long, ctypes.c_char_p
_openat2 = ctypes.CFUNCTYPE(_long, _long, _long, _bytes, _bytes, _long, use_errno=True)(
    ("syscall", _libc)
)


def call(name: str, *arguments: object, about: str | Path | None = None) -> int:
    """Call the C library, and raise what it reports."""
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = getattr(_libc, name)(*words)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code), os.fspath(about or name))
    return result


def kernel_version() -> tuple[int, ...]:
    """The major and the minor number."""
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


def unshare(flags: int) -> None:
    call("unshare", flags)


def in_network(namespace: str | None, work: Callable[[], T]) -> T:
    """Do something in a network namespace, or in a new one. It takes a thread of its own."""

    def enter_and_work() -> T:
        if namespace is None:
            unshare(CLONE_NEWNET)
        else:
            with descriptor(os.open(namespace, os.O_RDONLY)) as handle:
                call("setns", handle, CLONE_NEWNET)
        return work()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(enter_and_work).result()


def empty_network() -> int:
    """A descriptor of a new network namespace with no interface up."""
    return in_network(None, lambda: os.open("/proc/thread-self/ns/net", os.O_RDONLY))


def become_subreaper() -> None:
    call("prctl", 36, 1, 0, 0, 0)


def allow_tracing() -> None:
    """Undo what a change of user does to /proc/self, which then belongs to another."""
    call("prctl", 4, 1, 0, 0, 0)


def mount(source: str, target: str | Path, kind: str, flags: int = 0, options: str = "") -> None:
    names = map(os.fsencode, (source, target, kind))
    call("mount", *names, flags, options.encode(), about=target)


def unmount(target: str | Path) -> None:
    """Detach a mount and all that is below it."""
    call("umount2", os.fsencode(target), 2, about=target)


def clone_tree(source: str | Path | int, *, recursive: bool = True) -> int:
    """A detached copy of a mount, from a path or a descriptor."""
    flags = 1 | os.O_CLOEXEC | (_AT_RECURSIVE if recursive else 0)
    if isinstance(source, int):
        return call("syscall", _OPEN_TREE, source, b"", flags | _AT_EMPTY_PATH)
    return call("syscall", _OPEN_TREE, _AT_FDCWD, os.fsencode(source), flags, about=source)


def restrict_tree(tree: int, *, writable: bool, ids_of: int | None = None) -> None:
    """Set a detached tree's flags. A remount would leave the mounts below it writable."""
    flags = _ATTR_NOSUID | _ATTR_NODEV | (0 if writable else _ATTR_RDONLY)
    if ids_of is not None:
        flags |= _ATTR_IDMAP
    attributes = struct.pack("4Q", flags, 0, 0, ids_of or 0)
    where = _AT_EMPTY_PATH | _AT_RECURSIVE
    call("syscall", _MOUNT_SETATTR, tree, b"", where, attributes, len(attributes))


def attach_tree(tree: int, target: int) -> None:
    call("syscall", _MOVE_MOUNT, tree, b"", target, b"", 0x4 | 0x40)


def openat2(folder: int, path: str, flags: int, resolve: int, mode: int = 0) -> int:
    how = struct.pack("3Q", flags | os.O_CLOEXEC, mode, resolve)
    opened: int
    while (opened := _openat2(_OPENAT2, folder, os.fsencode(path), how, len(how))) < 0:
        # The kernel gives up on `..` while anything is being renamed or mounted.
        code = ctypes.get_errno()
        if code != errno.EAGAIN or (".." not in path and flags & os.O_NONBLOCK):
            raise OSError(code, os.strerror(code), path)
    return opened


def memory_file(name: str) -> int:
    return call("memfd_create", name.encode(), 1)


def new_timer() -> int:
    """Readable once the time that `set_timer` gives has passed."""
    return call("timerfd_create", time.CLOCK_MONOTONIC, os.O_CLOEXEC)


def set_timer(timer: int, seconds: float) -> None:
    once = struct.pack("4l", 0, 0, *divmod(round(seconds * 1e9), 10**9))
    call("timerfd_settime", timer, 0, once, None)


def process_handle(pid: int) -> int:
    """Readable once the process has ended, and never mistaken for a later one with its number."""
    return call("syscall", _PIDFD_OPEN, pid, 0)


def exit_status(handle: int) -> int | None:
    """The wait status of a process that its parent has collected. None before Linux 6.15."""
    answer = bytearray(struct.pack("Q56x", _PIDFD_INFO_EXIT))
    try:
        fcntl.ioctl(handle, _PIDFD_GET_INFO, answer)
    except OSError:
        return None
    known, status = struct.unpack("Q52xi", answer)
    return int(status) if known & _PIDFD_INFO_EXIT else None


def write_all(file: int, data: bytes) -> None:
    written = os.write(file, data)
    while written < len(data):
        written += os.write(file, memoryview(data)[written:])


def sync_file_system(path: Path) -> None:
    with descriptor(os.open(path, os.O_RDONLY)) as folder:
        call("syncfs", folder)


class descriptor:
    """Closes one at the end of a `with` block. A step opens dozens, and a generator is slower."""

    def __init__(self, number: int) -> None:
        self._number = number

    def __enter__(self) -> int:
        return self._number

    def __exit__(self, *_: object) -> None:
        os.close(self._number)


@contextmanager
def without_capabilities() -> Iterator[None]:
    """Capabilities belong to a thread, so the rest of the worker keeps them."""
    header = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0))
    held = (ctypes.c_uint32 * 6)()
    call("capget", header, held)
    call("capset", header, (ctypes.c_uint32 * 6)(0, held[1], held[2], 0, held[4], held[5]))
    try:
        yield
    finally:
        call("capset", header, held)
