"""A change of owner to an id that the container does not have.

The kernel refuses it, and `tar` or `cp -p` then fails on files that were packed on a machine with
large ids. So the call succeeds without effect, and the step says so.
"""

from collections.abc import Sequence
from pathlib import Path

from hutch.worker.sandbox.oci.seccomp import CHOWNS
from hutch.worker.system.id_maps import container_id_count

_UNCHANGED = 0xFFFFFFFF
_CAP_CHOWN = 1


def reason_to_skip(pid: int, call: str, arguments: Sequence[int]) -> str | None:
    """A note for the step, or None for a call that the kernel is to judge."""
    ids = [each & _UNCHANGED for each in arguments[CHOWNS[call] :][:2]]
    count = container_id_count()
    if not any(count <= each < _UNCHANGED for each in ids) or not _may_change_owners(pid):
        return None
    if count == 1:
        return "Some files kept their owner, since root is the only user here. See `hutch doctor`."
    return (
        f"Some files kept their owner, since user and group ids here end at {count - 1}. "
        "To unpack an archive without its owners, use `tar --no-same-owner`."
    )


def _may_change_owners(pid: int) -> bool:
    status = Path(f"/proc/{pid}/status").read_bytes()
    return bool(int(status.partition(b"\nCapEff:")[2].split()[0], 16) & _CAP_CHOWN)
