"""The shell scripts that run on a runner. Each is one line, which any login shell passes on."""

import shlex

from hutch.client.runners.bundle import DESCRIBE, build_name

NOT_INSTALLED = "hutch: this version is not installed"
DEFAULT_BASE_IMAGE = "debian:13-slim"
IN_IMAGE = "/opt/hutch"
ON_VOLUME = "/var/lib/hutch"
READY = "/dev/shm/ready"
IN_HOME = '"${HUTCH_HOME:-${XDG_DATA_HOME:-$HOME/.local/share}/hutch}/runner"'

CAPABILITIES = (
    "SYS_ADMIN",  # Namespaces and mounts, also where a host keeps them from ordinary processes.
    *("SETUID", "SETGID", "SETFCAP"),  # To map the ids of the worker's user namespace.
    *("DAC_OVERRIDE", "FOWNER"),  # The state folder belongs to those ids.
)
APT_CAPABILITIES = ("CHOWN", "KILL")
"""For `SYSTEM_PACKAGES`: apt hands folders to another user, and ends that user's processes."""

DESCRIBE_PYTHON = f"python3 -c {shlex.quote(DESCRIBE)}"

SYSTEM_PACKAGES = (
    "have() { for each; do command -v $each >/dev/null || return 1; done; }; "
    "have python3 git mount && { have crun || have runc; } && "
    "have tini || { "
    "apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qqy "
    "--no-install-recommends ca-certificates crun git libseccomp2 mount python3 tini; }"
)


def relay(root: str) -> str:
    """Join the worker whose state and code are below `root`."""
    code = f"code/{build_name()}"
    return (
        f'for code in {root}/{code} {IN_IMAGE}/{code}; do [ -x "$code/bin/python" ] && '
        f'exec "$code/bin/python" -P -m hutch.worker.relay {root}/worker; done; '
        f"echo {NOT_INSTALLED} >&2; exit 1"
    )


def install(root: str) -> str:
    """Unpack a bundle from standard input. A running worker's code is among the few that stay."""
    return (
        f"set -e; umask 022; mkdir -p {root}/code; cd {root}/code; "
        """draft=$(mktemp -d .draft-XXXXXX); trap 'rm -rf "$draft"' EXIT; """
        'python3 -m venv --without-pip "$draft/new"; '
        'tar -xzf - -C "$draft"/new/lib/python*/site-packages; '
        f'[ -d {build_name()} ] && mv {build_name()} "$draft/old"; mv "$draft/new" {build_name()}; '
        "ls -t | tail -n +6 | xargs rm -rf"
    )


def erase(root: str) -> str:
    """Files that environments made may belong to the user's subordinate ids."""
    return f"rm -rf {root} 2>/dev/null || unshare --map-auto --map-root-user rm -rf {root}"


def stop(root: str) -> str:
    """Stop the worker with this build's relay or, if that is not installed, with any other."""
    folders = [f"{top}/code/{build}" for build in (build_name(), "*") for top in (root, IN_IMAGE)]
    return (
        f"for code in {' '.join(folders)}; do "
        f'"$code/bin/python" -P -m hutch.worker.relay {root}/worker --stop 2>/dev/null && break; '
        "done; true"
    )


def container_main() -> str:
    """The first process of a container or a pod. Calls start the worker beside it."""
    steps = (
        # A user namespace may mount these only where one is to be seen with nothing covered.
        "mkdir -p /run/hutch/proc /run/hutch/sys",
        "mount -t proc proc /run/hutch/proc",
        "mount -t sysfs -o ro sysfs /run/hutch/sys",
        # The container's own cgroups, in which the worker sets each environment's limits.
        "for each in /sys/fs/cgroup /sys/fs/cgroup/*/; do mount -o remount,bind,rw $each; done "
        "2>/dev/null",
        # In version 2, only a cgroup without processes can pass its controllers on.
        "(grep -qx 0::/ /proc/self/cgroup && cd /sys/fs/cgroup && [ -e cgroup.controllers ] && "
        "mkdir main && for pid in $(cat cgroup.procs); do echo $pid >main/cgroup.procs; done; "
        "for each in cpu memory pids; do echo +$each >main/../cgroup.subtree_control; done) "
        "2>/dev/null",
        f"leave() {{ {stop(ON_VOLUME)}; exit 0; }}",
        "trap leave TERM",
        f"touch {READY}",
        "while :; do sleep 86400 & wait $!; done",
    )
    return "; ".join(steps)
