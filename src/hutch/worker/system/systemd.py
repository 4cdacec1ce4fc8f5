"""Asking systemd for a cgroup, since it lets a login make none."""

import logging
import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

_SECONDS = 10
_MANAGER = "org.freedesktop.systemd1", "/org/freedesktop/systemd1"
_FIRST_PID_NAMESPACE = "pid:[4026531836]"
_PROPERTIES = (
    "Description s Hutch",
    "Delegate b true",
    f"TasksMax t {2**64 - 1}",  # The worker sets its own.
    "CollectMode s inactive-or-failed",
)

log = logging.getLogger(__name__)


def enter_scope(name: str) -> bool:
    """Move this process into a new delegated scope, which lasts until it is empty.

    `systemd-run` would move the worker's parent process too. That one must stay in the login's
    session, or systemd would stop the user's scopes at logout.
    """
    if not _manages_this_process():
        return False
    unit, uid = f"{name}.scope", os.geteuid()
    properties = [*_PROPERTIES, f"PIDs au 1 {os.getpid()}"]
    argv = [
        *("busctl", "--user" if uid else "--system", f"--timeout={_SECONDS}", "call", *_MANAGER),
        *("org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))"),
        *(unit, "fail", str(len(properties)), *" ".join(properties).split(), "0"),
    ]
    # MCP clients pass on few variables.
    variables = {"XDG_RUNTIME_DIR": f"/run/user/{uid}", "PATH": os.defpath}
    variables["PATH"] += f":{os.environ.get('PATH', '')}"
    try:
        done = subprocess.run(argv, env=variables, capture_output=True, text=True)
    except OSError as error:
        log.warning("systemd was not asked for a cgroup: %s", error)
        return False
    deadline = time.monotonic() + _SECONDS
    while not done.returncode and time.monotonic() < deadline:
        if f"/{unit}\n" in Path("/proc/self/cgroup").read_text():
            return True
        time.sleep(0.002)
    log.warning("systemd gave no cgroup: %s", done.stderr.strip() or "the scope did not start")
    return False


def _manages_this_process() -> bool:
    """In another PID namespace, systemd would take the id for that of another process."""
    if not os.path.isdir("/run/systemd/system"):
        return False
    with suppress(OSError):
        is_first = os.readlink("/proc/self/ns/pid") == _FIRST_PID_NAMESPACE
        return is_first or Path("/proc/1/comm").read_text() == "systemd\n"
    return False
