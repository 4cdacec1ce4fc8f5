"""The worker's own view of the machine."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from hutch.errors import Unavailable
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
    linux.mount("proc", "/proc", "proc", _PLAIN | linux.MS_NOEXEC)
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


def _mount_sysfs() -> None:
    linux.mount("sysfs", SYSFS, "sysfs", _PLAIN | linux.MS_NOEXEC | linux.MS_RDONLY)
    with suppress(FileNotFoundError):
        linux.mount("hutch", SYSFS / "firmware", "tmpfs", _PLAIN | linux.MS_RDONLY)


def namespaces_refused(error: OSError) -> Unavailable:
    hint = (
        "Allow them with `sudo sysctl user.max_user_namespaces=15000` (on older Debian, "
        "`kernel.unprivileged_userns_clone=1`). In a container, Hutch needs the options that "
        "docs/runners.md lists."
    )
    switch = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
    if switch.exists() and switch.read_text().strip() == "1":
        hint = (
            "AppArmor restricts them. Save this as /etc/apparmor.d/hutch, then run "
            "`sudo apparmor_parser -r /etc/apparmor.d/hutch`:\n\n"
            "abi <abi/4.0>,\ninclude <tunables/global>\n"
            f'profile hutch "{os.path.realpath(sys.executable)}" flags=(unconfined) {{\n'
            "  userns,\n}\n"
        )
    return Unavailable(
        f"this machine does not let Hutch use user namespaces ({error})",
        hint=f'{hint}\nOr run environments in Docker or Podman: `runner = "docker"` in the config.',
    )
