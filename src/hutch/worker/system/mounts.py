"""The worker's own view of the machine."""

import os
from contextlib import suppress
from pathlib import Path

from hutch.errors import Unavailable
from hutch.util import apparmor
from hutch.worker.system import linux

PRIVATE = Path("/dev/shm")
"""Covered by a memory file system: short paths that a runtime can reach with no privilege."""
STATE = PRIVATE / "state"
SYSFS = PRIVATE / "sys"
CGROUPS = PRIVATE / "cgroup"
EMPTY = PRIVATE / "empty"

_PLAIN = linux.MS_NOSUID | linux.MS_NODEV


def set_up(state: Path) -> None:
    """Make the mounts above, in the worker's new mount namespace."""
    linux.mount("", "/", "", linux.MS_REC | linux.MS_SLAVE)
    _mount_proc()
    with linux.descriptor(os.open(state, os.O_PATH)) as folder:
        linux.mount("hutch", PRIVATE, "tmpfs", _PLAIN, "mode=755")
        for each in (STATE, SYSFS, CGROUPS, EMPTY):
            each.mkdir()
        linux.mount(f"/proc/self/fd/{folder}", STATE, "", linux.MS_BIND)
    # A sysfs shows the network of the thread that mounts it. Where it is refused, /sys is empty.
    with suppress(PermissionError):
        linux.in_network(None, _mount_sysfs)
    with suppress(FileNotFoundError):
        # Limits are ours to set, so the runtime sees cgroups read-only. crun refuses hybrid ones.
        linux.mount("/sys/fs/cgroup", CGROUPS, "", linux.MS_BIND | linux.MS_REC)
        with linux.descriptor(os.open("/sys/fs/cgroup", os.O_PATH)) as cgroups, suppress(OSError):
            linux.restrict_tree(cgroups, writable=False)
        linux.mount("hutch", "/sys/fs/cgroup/unified", "tmpfs", _PLAIN | linux.MS_RDONLY)


def _mount_proc() -> None:
    try:
        linux.mount("proc", "/proc", "proc", _PLAIN | linux.MS_NOEXEC)
    except PermissionError:
        # The kernel refuses a new /proc that would show what a mount hides in the old one.
        points = (
            line.split()[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines()
        )
        covered = sorted({os.fsdecode(each) for each in points if each.startswith(b"/proc/")})
        if not (covered := [each for each in covered if not each.endswith("/binfmt_misc")]):
            raise
        raise Unavailable(
            f"Hutch may not mount /proc, because other mounts cover {', '.join(covered)}",
            hint="Containers and lxcfs do that. Start Docker with `--security-opt "
            "systempaths=unconfined`, Podman with `--security-opt unmask=ALL`, or LXD with "
            "`security.nesting=true`. Or, as root, add a whole one: "
            "`mkdir -p /run/hutch/proc && mount -t proc proc /run/hutch/proc`.",
        ) from None


def _mount_sysfs() -> None:
    linux.mount("sysfs", SYSFS, "sysfs", _PLAIN | linux.MS_NOEXEC | linux.MS_RDONLY)
    with suppress(FileNotFoundError):
        linux.mount("hutch", SYSFS / "firmware", "tmpfs", _PLAIN | linux.MS_RDONLY)


def namespaces_refused(error: OSError, state: Path) -> Unavailable:
    hint = (
        "Allow them with `sudo sysctl user.max_user_namespaces=15000` (on older Debian, "
        "`kernel.unprivileged_userns_clone=1`). In a container, Hutch needs the options that "
        "docs/runners.md lists."
    )
    if apparmor.restricts_namespaces():
        hint = apparmor.profile_hint(state)
    return Unavailable(
        f"this machine does not let Hutch use user namespaces ({error})",
        hint=f'{hint}\nOr run environments in Docker or Podman: `runner = "docker"` in the config.',
    )
