"""Starting a program whose every `connect` call must be approved, with Linux's seccomp.

This keeps a well-meaning program from following a redirect. It would not hold a hostile one, which
could change the address after it was read.
"""

import ctypes
import errno
import fcntl
import os
import re
import select
import socket
import struct
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from hutch.core.network.addresses import as_address
from hutch.util.threads import start_thread

Process = subprocess.Popen[bytes]

# The audit architecture, and the numbers of connect(2) and seccomp(2).
_MACHINES = {"x86_64": (0xC000003E, 42, 317), "aarch64": (0xC00000B7, 203, 277)}
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_NO_NEW_PRIVS, _SET_FILTER, _NEW_LISTENER, _CONTINUE = 38, 1, 8, 1
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_NOTIFICATION = struct.Struct("QI20xQQQ24x")  # The id, the thread and three arguments.


class NoFilter(Exception):
    """This system cannot filter connections. The text says why."""


@contextmanager
def filtered(start: Callable[[], Process], allows: Callable[[str, int], bool]) -> Iterator[Process]:
    """Raises `NoFilter` before it calls `start`. `allows` gets an address and a port."""
    _check_system()
    # A filter holds for the thread that sets it and for what that starts, so use a spare one.
    with ThreadPoolExecutor(1) as spare:
        listener = spare.submit(_set_filter).result()
        stop, stopper = os.pipe()
        supervisor = start_thread(_supervise, listener, stop, allows, name="connect-filter")
        try:
            with spare.submit(start).result() as process:
                yield process
        finally:
            os.write(stopper, b"\0")
            supervisor.join()
            for descriptor in (listener, stop, stopper):
                os.close(descriptor)


def _check_system() -> None:
    system = os.uname()
    version = tuple(map(int, re.findall(r"\d+", system.release)[:2]))
    if sys.platform != "linux" or system.machine not in _MACHINES or version < (5, 5):
        raise NoFilter("it needs Linux 5.5 on x86-64 or ARM64")
    with suppress(OSError):
        if int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text()) > 1:
            raise NoFilter("the sysctl kernel.yama.ptrace_scope is above 1")


def _set_filter() -> int:
    """Returns the descriptor on which the calls arrive."""
    architecture, connect, seccomp = _MACHINES[os.uname().machine]
    program = [
        (_LOAD, 0, 0, 4),
        (_JUMP_IF_EQUAL, 0, 3, architecture),
        (_LOAD, 0, 0, 0),
        (_JUMP_IF_EQUAL, 0, 1, connect),
        (_RETURN, 0, 0, _NOTIFY),
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    libc = ctypes.CDLL(None, use_errno=True)
    libc.prctl(*map(ctypes.c_ulong, (_NO_NEW_PRIVS, 1, 0, 0, 0)))
    listener: int = libc.syscall(*map(ctypes.c_long, (seccomp, _SET_FILTER, _NEW_LISTENER)), header)
    if listener < 0:
        raise NoFilter(f"seccomp failed: {os.strerror(ctypes.get_errno())}")
    return listener


def _supervise(listener: int, stop: int, allows: Callable[[str, int], bool]) -> None:
    poll = select.poll()
    poll.register(listener, select.POLLIN)
    poll.register(stop, select.POLLIN)
    while stop not in dict(poll.poll()):
        with suppress(OSError):  # A signal interrupted the call, which is then made again.
            notification = fcntl.ioctl(listener, _RECEIVE, bytes(_NOTIFICATION.size))
            id, thread, _, pointer, size = _NOTIFICATION.unpack(notification)
            is_allowed = False
            with suppress(OSError, ValueError):
                target = _read_target(thread, pointer, min(size, 128))
                is_allowed = target is None or allows(*target)
            error, flags = (0, _CONTINUE) if is_allowed else (-errno.EACCES, 0)
            fcntl.ioctl(listener, _SEND, struct.pack("QqiI", id, 0, error, flags))


def _read_target(thread: int, pointer: int, size: int) -> tuple[str, int] | None:
    """None for a socket that is not of the internet's families."""
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        raw = os.pread(memory.fileno(), size, pointer)
    family = int.from_bytes(raw[:2], sys.byteorder)
    if family not in (socket.AF_INET, socket.AF_INET6):
        return None
    text = socket.inet_ntop(family, raw[4:8] if family == socket.AF_INET else raw[8:24])
    return str(as_address(text)), int.from_bytes(raw[2:4])
