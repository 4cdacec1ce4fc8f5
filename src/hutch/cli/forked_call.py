"""One fork of the fork server: it waits for a caller, and runs the program in its place."""

import atexit
import ctypes
import marshal
import os
import select
import signal
import socket
import sys
import threading
from contextlib import suppress
from os import _exit
from pathlib import Path
from typing import NoReturn

from hutch.cli.main import main
from hutch.util.threads import start_thread

_MADV_POPULATE_WRITE = 23
"""Linux has it since 5.14. Before that the call fails, which does no harm."""
_COPY_BYTES = 512 << 10


def run_call(server: socket.socket) -> NoReturn:
    """The caller's stream arrives on `server`, which stays open until the call ends."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setpgid(0, 0)
    os.environb.clear()
    _copy_pages_until_called(server)
    (descriptor,) = socket.recv_fds(server, 1, 1)[1]
    caller = socket.socket(fileno=descriptor)
    caller.set_inheritable(False)
    caller.send(b".")
    _take_over_from(caller)
    ended = threading.Event()

    def report_and_exit(status: int) -> NoReturn:
        ended.set()
        os.closerange(0, 3)  # Whoever reads the caller's output must see it end with the caller.
        with suppress(OSError):
            caller.send(bytes([status & 0xFF]))
        _exit(status)

    os._exit = report_and_exit  # A command may call it too, and the caller cannot wait for a fork.
    start_thread(_follow, caller, ended)
    report_and_exit(_run_program())


def _copy_pages_until_called(server: socket.socket) -> None:
    """A call writes to pages all over the heap, and would wait for the kernel to copy each."""
    madvise = ctypes.CDLL(None).madvise
    madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, permissions, *_ = line.split()
        first, end = (int(each, 16) for each in addresses.split(b"-"))
        for address in range(first, end, _COPY_BYTES) if permissions == b"rw-p" else ():
            if select.select([server], [], [], 0)[0]:
                return
            madvise(address, min(_COPY_BYTES, end - address), _MADV_POPULATE_WRITE)


def _take_over_from(caller: socket.socket) -> None:
    size, (*streams, folder), _, _ = socket.recv_fds(caller, 4, 4)
    sys.argv, variables = marshal.loads(caller.recv(int.from_bytes(size), socket.MSG_WAITALL))
    for number, each in enumerate(streams):
        os.dup2(each, number)
    os.fchdir(folder)
    for each in (*streams, folder):
        os.close(each)
    os.environb.update(variables)


def _follow(caller: socket.socket, ended: threading.Event) -> None:
    """Take the signals that the caller gets, and end with it."""
    with suppress(OSError):
        while number := caller.recv(1):
            os.kill(os.getpid(), number[0])
    if not ended.is_set():  # A signal to the caller's group does not reach this one's children.
        os.killpg(0, signal.SIGTERM)
    _exit(1)


def _run_program() -> int:
    """Ends as Python does, but for freeing the modules, which would copy most of the memory."""
    try:
        main()
    except SystemExit as ending:
        status = int(ending.code or 0)
    except Exception:
        sys.excepthook(*sys.exc_info())
        status = 1
    atexit._run_exitfuncs()
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except OSError:
        return 120
    return status
