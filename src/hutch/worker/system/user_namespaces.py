"""Making user namespaces, and one that limits the processes of all its users together.

RLIMIT_NPROC counts for each user, and root can start processes as any. But since Linux 5.14, every
process in a user namespace also counts for that namespace's creator, against the limit that the
creator had at the time. A namespace in between gives each creator a count of its own.
"""

import os
import resource
import signal
import socket
import subprocess
import sys

from hutch.errors import Unavailable
from hutch.worker.system import linux
from hutch.worker.system.id_maps import IdMap, container_id_count, container_map, write_map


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


def limited_namespace(processes: int) -> int:
    """A descriptor of a user namespace for containers, which holds at most so many processes."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            argv = [sys.executable, "-P", "-m", __name__, str(processes)]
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


def _send_limited_namespace(processes: int) -> None:
    ids = container_map(container_id_count())
    linux.call("setns", new_namespace(ids, ids), linux.CLONE_NEWUSER)
    held = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    resource.setrlimit(
        resource.RLIMIT_NPROC, (processes if held < 0 else min(processes, held),) * 2
    )
    with socket.socket(fileno=0) as worker:
        socket.send_fds(worker, [b"0"], [new_namespace(ids, ids)])


if __name__ == "__main__":
    _send_limited_namespace(int(sys.argv[1]))
