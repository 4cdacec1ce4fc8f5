"""Which of the machine's user and group ids the worker's namespace holds."""

import os
import pwd
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from hutch.errors import Unavailable

CONTAINER_IDS = 65536
"""Containers get the worker's ids below this. A root worker sees the machine's ids above it."""

ROOTS_RANGE = 2_000_000_000
"""Where root's containers live: above what useradd and systemd hand out."""

IdMap = list[tuple[int, int, int]]


def read_map(kind: str = "uid") -> IdMap:
    lines = Path(f"/proc/self/{kind}_map").read_text().splitlines()
    return [(int(a), int(b), int(c)) for a, b, c in map(str.split, lines)]


def container_id_count() -> int:
    counts = (sum(count for _, _, count in read_map(kind)) for kind in ("uid", "gid"))
    return min(CONTAINER_IDS, *counts)


def container_map(count: int) -> IdMap:
    # A range may not span two of the parent's, and an ordinary user's own id stands alone.
    return [(0, 0, 1), (1, 1, count - 1)] if count > 1 else [(0, 0, 1)]


def has_many_ids() -> bool:
    return container_id_count() > 1


def is_machine_root() -> bool:
    return os.geteuid() == 0 and any(count > ROOTS_RANGE for _, _, count in read_map())


def write_maps(pid: int) -> None:
    """Give ids to the new user namespace of a child."""
    for kind, own in (("uid", os.geteuid()), ("gid", os.getegid())):
        if is_machine_root():
            ids = [(0, ROOTS_RANGE, CONTAINER_IDS), (CONTAINER_IDS, 0, ROOTS_RANGE)]
        elif os.geteuid() == 0 and has_many_ids():
            # Root of a user namespace, as in rootless Podman, passes on the ids that it has.
            ids = [(inside, inside, count) for inside, _, count in read_map(kind)]
        elif (more := _subordinate(kind)) and shutil.which(f"new{kind}map"):
            _delegate(pid, kind, [(0, own, 1), more])
            continue
        else:
            if kind == "gid":
                Path(f"/proc/{pid}/setgroups").write_text("deny")
            ids = [(0, own, 1)]
        write_map(pid, kind, ids)


def write_map(pid: int, kind: str, ids: IdMap) -> None:
    Path(f"/proc/{pid}/{kind}_map").write_text("".join(f"{a} {b} {c}\n" for a, b, c in ids))


def _subordinate(kind: str) -> tuple[int, int, int] | None:
    names = {str(os.geteuid())}
    with suppress(KeyError):
        names.add(pwd.getpwuid(os.geteuid()).pw_name)
    with suppress(OSError, ValueError):
        for line in Path(f"/etc/sub{kind}").read_text().splitlines():
            owner, *numbers = line.strip().split(":")
            if owner in names:
                first, count = map(int, numbers)
                return 1, first, min(count, CONTAINER_IDS - 1)
    return None


def _delegate(pid: int, kind: str, ids: IdMap) -> None:
    argv = [f"new{kind}map", str(pid), *(str(number) for row in ids for number in row)]
    done = subprocess.run(argv, capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(
            f"new{kind}map failed: {done.stderr.strip()}",
            hint=f"Check your line in /etc/sub{kind}, and that new{kind}map is setuid root.",
        )
