"""Adapting the fixes that a worker's diagnosis suggests to a user on another machine."""

from msgspec.structs import replace

from hutch.core.runner_names import LOCAL
from hutch.wire.messages.worker import Finding

_NO_LIMITS = "Leave out `limits.memory` and `limits.cpus`, or"
_FREE_DISK = "Run `hutch gc --on {worker}`, or give the runner more disk."
_OTHER_FIXES = {
    ("docker", "cgroups"): f"{_NO_LIMITS} use an engine that runs as root.",
    ("podman", "cgroups"): f"{_NO_LIMITS} run Podman as root.",
    ("ssh", "cgroups"): f"{_NO_LIMITS} have the server delegate a cgroup to your SSH logins.",
    ("kubernetes", "cgroups"): f"{_NO_LIMITS} use nodes that let a pod write to its own cgroup.",
}


def adapt_fix(worker: str, finding: Finding) -> Finding:
    if worker == LOCAL or not finding.fix:
        return finding
    if finding.need == "disk":
        return replace(finding, fix=_FREE_DISK.format(worker=worker))
    kind = worker.partition(":")[0]
    place = "On the server: " if kind == "ssh" else ""
    fix = finding.fix.replace("`hutch worker stop`", f"`hutch worker stop --on {worker}` here")
    return replace(finding, fix=_OTHER_FIXES.get((kind, finding.need), place + fix))
