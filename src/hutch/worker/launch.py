"""From the launching process to a worker that is the first process of its own namespaces.

    launcher -> parent (stays outside) -> intermediate (unshares, forks, exits) -> worker (PID 1)

When the worker dies, however it dies, the kernel ends every container and drops every mount.
"""

import fcntl
import logging
import os
import resource
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from hutch.errors import Error, Unavailable
from hutch.util.signals import reset_signals
from hutch.wire.local import SOCKET
from hutch.worker.system import id_maps, linux, machine, mounts
from hutch.worker.system.cgroup_tree import worker_tree
from hutch.worker.system.parent import ParentProcess, serve_mounts

_READY = b"\0"
_LOCK_SECONDS = 60
_MAX_LOG_BYTES = 4 << 20
_SOFT_LIMITS = {
    resource.RLIMIT_AS: resource.RLIM_INFINITY,
    resource.RLIMIT_CPU: resource.RLIM_INFINITY,
    resource.RLIMIT_DATA: resource.RLIM_INFINITY,
    resource.RLIMIT_FSIZE: resource.RLIM_INFINITY,
    resource.RLIMIT_NOFILE: 65536,
    resource.RLIMIT_STACK: 8 << 20,
}


def launch(state: Path) -> None:
    reset_signals()
    os.umask(0o022)
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    state.chmod(0o700)
    os.chdir(state)
    if (lock := _take_lock()) is None:
        return
    report_reader, report = os.pipe()
    _fork(lambda: _run_parent(state, report, lock), report)
    os.close(report)
    with open(report_reader, "rb") as reports:
        if (first := reports.read(1)) == _READY:
            return
        message = (first + reports.read()).decode(errors="replace")
    raise Unavailable(message or f"the worker stopped as it started\nSee {state}/worker.log.")


def _take_lock() -> int | None:
    """None if another worker has it, and answers. The lock passes to the children."""
    lock = os.open("worker.lock", os.O_RDWR | os.O_CREAT, 0o600)
    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return lock
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(SOCKET) == 0:
                return None
        time.sleep(0.01)
    raise Unavailable(
        "another worker holds the state folder and does not answer",
        hint=f"See {os.getcwd()}/worker.log, and end that process.",
    )


def _fork(body: Callable[[], object], report: int) -> int:
    if child := os.fork():
        return child
    try:
        body()
    except BaseException as error:
        logging.exception("the worker failed")
        message = str(error) if isinstance(error, Error) else f"the worker cannot start: {error}"
        with suppress(OSError):
            os.write(report, message.encode(errors="replace"))
        os._exit(1)
    os._exit(0)


def _run_parent(state: Path, report: int, lock: int) -> None:
    os.setsid()
    _redirect_streams()
    linux.become_subreaper()
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    parent = ParentProcess(theirs) if id_maps.is_machine_root() else None

    def enter() -> None:
        ours.close()
        worker_tree.enter()
        _enter_namespaces(state, theirs)
        _fork(lambda: _run_worker(state, report, parent), report)

    intermediate = _fork(enter, report)
    theirs.close()
    # Held until this process exits, after its last write. `hutch worker stop` waits for it.
    fcntl.flock(os.open(state, os.O_RDONLY), fcntl.LOCK_SH)
    if ours.recv(1):
        try:
            id_maps.write_maps(intermediate)
        except OSError as error:
            raise mounts.namespaces_refused(error, state) from None
        ours.send(_READY)
    os.close(report)
    serve_mounts(ours)
    # The lock is free only when the worker, and with it every container, is gone.
    with suppress(ChildProcessError):
        while True:
            os.wait()
    os.close(lock)  # Before the sync, which may be slow, so that the next worker can start.
    from hutch.worker.maintenance.stamp import sync

    worker_tree.remove()
    with suppress(OSError):
        sync(state)


def _enter_namespaces(state: Path, parent: socket.socket) -> None:
    try:
        linux.unshare(linux.CLONE_NEWUSER)
        parent.send(_READY)
        if not parent.recv(1):
            os._exit(1)
        with suppress(PermissionError):
            os.setgroups([])
        os.setresgid(0, 0, 0)
        os.setresuid(0, 0, 0)
        linux.allow_tracing()
        linux.unshare(linux.CLONE_NEWNS | linux.CLONE_NEWPID)
    except OSError as error:
        raise mounts.namespaces_refused(error, state) from None


def _run_worker(state: Path, report: int, parent: ParentProcess | None) -> None:
    from hutch.worker.server import run_worker  # Here, so that the parent process stays small.

    outside_pid = int(os.readlink("/proc/self"))
    try:
        mounts.set_up(state)
    except OSError as error:
        raise mounts.namespaces_refused(error, state) from None
    worker_tree.mount = mounts.CGROUPS
    machine.wanted_reserve()  # Refuse a bad setting now.
    _set_soft_limits()

    def ready() -> None:
        os.write(report, _READY)

    run_worker(mounts.STATE, outside_pid, parent, ready)


def _set_soft_limits() -> None:
    """Those of the program that happened to start the worker would hold for every command."""
    for kind, wanted in _SOFT_LIMITS.items():
        _, hard = resource.getrlimit(kind)
        finite = (each for each in (wanted, hard) if each != resource.RLIM_INFINITY)
        resource.setrlimit(kind, (min(finite, default=hard), hard))


def _redirect_streams() -> None:
    log = os.open("worker.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    if os.fstat(log).st_size > _MAX_LOG_BYTES:
        os.ftruncate(log, 0)
    with linux.descriptor(log), linux.descriptor(os.open(os.devnull, os.O_RDONLY)) as null:
        for source, target in ((null, 0), (log, 1), (log, 2)):
            os.dup2(source, target)
    logging.basicConfig(stream=sys.stderr, format="%(asctime)s %(name)s: %(message)s")
