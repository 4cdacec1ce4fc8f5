"""Making user namespaces, and one that limits the processes of all its users together.

RLIMIT_NPROC counts for each user, and root can start processes as any. But since Linux 5.14, every
process in a user namespace also counts for that namespace's creator, against the limit that the
creator had at the time. A namespace in between gives each creator a count of its own.
"""

import ctypes
import os
import resource
import signal
import socket
import subprocess
import sys
from typing import NamedTuple

from hutch.errors import Unavailable
from hutch.worker.system import linux
from hutch.worker.system.id_maps import IdMap, container_id_count, container_map, write_map
from hutch.worker.system.reaper import orphans

_SHARING_MEMORY_AND_FILES = 0x100 | 0x400
_STACK_BYTES = 1 << 16


class OwnedNetwork(NamedTuple):
    """Descriptors of a network namespace, and of the user namespace that owns it."""

    network: int
    owner: int


def new_namespace(uids: IdMap, gids: IdMap) -> int:
    """A descriptor of a new user namespace. It forks, so the caller must have only one thread."""
    if not (child := os.fork()):
        try:
            linux.unshare(linux.CLONE_NEWUSER)
            signal.raise_signal(signal.SIGSTOP)
        finally:
            os._exit(0)
    os.waitpid(child, os.WUNTRACED)
    try:
        write_map(child, "uid", uids)
        write_map(child, "gid", gids)
        return os.open(f"/proc/{child}/ns/user", os.O_RDONLY)
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


def owned_network(owner: str | None) -> OwnedNetwork:
    """A new network, of the user namespace at this path or else of a new one for containers."""
    if owner:
        return OwnedNetwork(_made_by_helper("network", owner), os.open(owner, os.O_RDONLY))
    # The child runs no Python, and only waits. A fork would be slow, and unsafe beside threads.
    stack = ctypes.create_string_buffer(_STACK_BYTES)
    flags = linux.CLONE_NEWUSER | linux.CLONE_NEWNET | _SHARING_MEMORY_AND_FILES | signal.SIGCHLD
    top, ids = ctypes.addressof(stack) + _STACK_BYTES, container_map(container_id_count())
    with orphans.starting():
        child = linux.call("clone", ctypes.CDLL(None).pause, top, flags, 0)
        try:
            write_map(child, "uid", ids)
            write_map(child, "gid", ids)
            paths = (f"/proc/{child}/ns/{kind}" for kind in ("net", "user"))
            return OwnedNetwork(*(os.open(path, os.O_RDONLY) for path in paths))
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def limited_namespace(processes: int) -> int:
    """A descriptor of a user namespace for containers, which holds at most so many processes."""
    return _made_by_helper("limited", str(processes))


def _made_by_helper(*arguments: str) -> int:
    """Only a process with one thread can enter a user namespace."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            argv = [sys.executable, "-P", "-m", __name__, *arguments]
            done = subprocess.run(argv, stdin=theirs.fileno(), stderr=subprocess.PIPE, cwd="/")
        _, namespaces, _, _ = socket.recv_fds(ours, 1, 1)
    if not namespaces:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Unavailable(
            f"`limits.processes` cannot be enforced here: {reason or f'status {done.returncode}'}",
            hint="`hutch doctor` checks what containers need.",
        )
    os.set_inheritable(namespaces[0], False)
    return namespaces[0]


def _make_limited(processes: int) -> int:
    ids = container_map(container_id_count())
    linux.call("setns", new_namespace(ids, ids), linux.CLONE_NEWUSER)
    held = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    resource.setrlimit(
        resource.RLIMIT_NPROC, (processes if held < 0 else min(processes, held),) * 2
    )
    return new_namespace(ids, ids)


def _make_network(owner: str) -> int:
    linux.call("setns", os.open(owner, os.O_RDONLY), linux.CLONE_NEWUSER)
    linux.unshare(linux.CLONE_NEWNET)
    return os.open("/proc/self/ns/net", os.O_RDONLY)


if __name__ == "__main__":
    _, kind, argument = sys.argv
    made = _make_limited(int(argument)) if kind == "limited" else _make_network(argument)
    with socket.socket(fileno=0) as worker:
        socket.send_fds(worker, [b"0"], [made])
