"""What a fork server and its callers must have in common. It imports nothing slow."""

import _socket
import os
import sys

_NAMESPACES = ("cgroup", "ipc", "mnt", "net", "pid", "user", "uts")
_STATUS_FIELDS = (
    *(b"Uid:", b"Gid:", b"Groups:", b"Umask:", b"SigBlk:", b"SigIgn:", b"Cap", b"NoNewPrivs:"),
    *(b"Seccomp", b"Cpus_allowed:", b"TracerPid:"),
)
_START_VARIABLES = ("HOME", "LANG", "LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH", "LD_PRELOAD", "TZ")


def process_attributes(pid: int | str) -> list[object]:
    """What a process inherits, and a fork of the server could not take over from its caller."""

    def read(name: str) -> bytes:
        try:
            with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
                return file.read()
        except OSError:  # Not every kernel has each file.
            return b""

    stat = read("stat").rpartition(b") ")[2].split()
    root = os.stat(f"/proc/{pid}/root")
    return [
        [line for line in read("status").splitlines() if line.startswith(_STATUS_FIELDS)],
        [os.readlink(f"/proc/{pid}/ns/{name}") for name in _NAMESPACES],
        [read(name) for name in ("attr/current", "cgroup", "limits", "oom_score_adj", "sessionid")],
        stat[16:17] + stat[38:39],  # The nice value and the scheduling policy.
        (root.st_dev, root.st_ino),
    ]


def is_read_at_start(variable: str) -> bool:
    """These are all that a server is given. A wider rule would take in `LANGSMITH_API_KEY`."""
    return variable in _START_VARIABLES or (variable.startswith("PYTHON") and variable.isalnum())


def interpreter_options() -> list[str]:
    return sys.orig_argv[1 : -len(sys.argv)]


def peer_of(stream: _socket.socket) -> tuple[int, int]:
    """The pid and the uid."""
    credentials = memoryview(stream.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12))
    pid, uid, _ = credentials.cast("I")
    return pid, uid
