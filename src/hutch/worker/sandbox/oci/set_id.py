"""Keeping setuid and setgid programs out of the machine's folders.

Another user of the machine who ran one would gain the rights of the folder's owner. A process can
swap a path after it has been looked at, so no such call is ever passed on to the kernel: the worker
opens the file, and changes the mode of that very file itself.
"""

import errno
import os
import stat
from collections.abc import Sequence
from pathlib import Path

from hutch.worker.sandbox.oci.seccomp import CHMODS, CREATING, CREATIONS, SET_ID
from hutch.worker.sandbox.oci.targets import open_path
from hutch.worker.system.id_maps import container_id_count
from hutch.worker.system.linux import descriptor

LEFT_OUT = "A setuid or setgid bit was left out, since files in `mounts` cannot have one."
NOT_CREATED = (
    "A file could not be created with a setuid or setgid bit, since the environment has a "
    "writable mount. Create it first, and then use `chmod`."
)

_AT_SYMLINK_NOFOLLOW = 0x100
_CAP_FOWNER, _CAP_FSETID = 1 << 3, 1 << 4


def is_asked_for(call: str, arguments: Sequence[int]) -> bool:
    """Whether a call could set such a bit. A process cannot swap the arguments that say so."""
    index = CHMODS.get(call) or CREATIONS.get(call)
    if index is None or (call.startswith("open") and not arguments[index - 1] & CREATING):
        return False
    return bool(arguments[index] & SET_ID)


def change_mode(pid: int, call: str, arguments: Sequence[int], path: str) -> str | None:
    """Do a process's `chmod`, or raise its `OSError`. Returns a note for the step, if any."""
    mode, note = arguments[CHMODS[call]] & 0o7777, None
    lines = Path(f"/proc/{pid}/status").read_bytes().split(b"\n")
    caller = {name: rest.split() for name, _, rest in (line.partition(b":") for line in lines)}
    capabilities = int(caller[b"CapEff"][0], 16)
    with descriptor(_open(pid, call, arguments, path)) as file:
        status = os.fstat(file)
        is_owner = status.st_uid == int(caller[b"Uid"][3]) or capabilities & _CAP_FOWNER
        is_plain = stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)
        if not (is_owner and is_plain and status.st_uid < container_id_count()):
            raise OSError(errno.EPERM, os.strerror(errno.EPERM))
        groups = map(int, (caller[b"Gid"][3], *caller[b"Groups"]))
        if status.st_gid not in groups and not capabilities & _CAP_FSETID:
            mode &= ~stat.S_ISGID  # As the kernel does.
        # Every folder of the machine is mounted with `nosuid`, and the environment's own is not.
        if stat.S_ISREG(status.st_mode) and os.fstatvfs(file).f_flag & os.ST_NOSUID:
            mode, note = mode & ~SET_ID, LEFT_OUT
        os.chmod(f"/proc/self/fd/{file}", mode)
    return note


def _open(pid: int, call: str, arguments: Sequence[int], path: str) -> int:
    if not path and call not in ("fchmod", "fchmodat2"):
        raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))
    follows = call != "fchmodat2" or not arguments[3] & _AT_SYMLINK_NOFOLLOW
    return open_path(pid, None if call == "chmod" else arguments[0], path, follows)
