"""Limits on memory, CPU and processes, through cgroups of either version."""

import os
import secrets
import time
from contextlib import suppress
from pathlib import Path

from hutch.core.config import Limits
from hutch.errors import Unavailable
from hutch.worker.system import linux
from hutch.worker.system.id_maps import has_many_ids
from hutch.worker.system.mounts import CGROUPS
from hutch.worker.system.user_namespaces import limited_namespace

OWN_PROCESSES = 2
"""A command's init, and the container's first process."""

_PERIOD = 100_000
_KEYS = {"memory": "memory", "cpu": "cpus", "pids": "processes"}


class Cgroup:
    """Holds all the containers of one environment."""

    def __init__(self, limits: Limits, owner: str) -> None:
        self._folders: dict[Path, Path] = {}
        self._memory: Path | None = None
        self._users: int | None = None
        name = f"hutch-{owner}-{secrets.token_hex(4)}"
        try:
            for controller, wanted in (("memory", limits.memory), ("cpu", limits.cpus)):
                if wanted is not None:
                    self._limit(controller, name, limits)
            if limits.processes is not None:
                self._limit_processes(limits.processes, name, limits)
        except BaseException:
            self.close()
            raise

    @property
    def user_namespace(self) -> str | None:
        """The path of one that the containers must join, where no cgroup limits their processes."""
        return None if self._users is None else f"/proc/{os.getpid()}/fd/{self._users}"

    @property
    def procs_files(self) -> list[Path]:
        return [folder / "cgroup.procs" for folder in self._folders.values()]

    def memory_kills(self) -> int:
        for name in ("memory.events", "memory.oom_control") if self._memory else ():
            with suppress(OSError):
                lines = Path(f"{self._memory}/{name}").read_text().splitlines()
                return int(dict(line.split() for line in lines)["oom_kill"])
        return 0

    def close(self) -> None:
        users, self._users = self._users, None
        if users is not None:
            os.close(users)
        for folder in self._folders.values():
            for _ in range(100):
                with suppress(OSError):
                    folder.rmdir()
                if not folder.exists():
                    break
                time.sleep(0.01)

    def _limit_processes(self, most: int, name: str, limits: Limits) -> None:
        # An earlier kernel counts only for each user, which is no bound where there are several.
        if parent_for("pids") or (linux.kernel_version() < (5, 14) and has_many_ids()):
            self._limit("pids", name, limits)
        else:
            self._users = limited_namespace(most + OWN_PROCESSES)

    def _limit(self, controller: str, name: str, limits: Limits) -> None:
        parent = parent_for(controller)
        if parent is None:
            raise Unavailable(
                f"`limits.{_KEYS[controller]}` cannot be enforced here: "
                f"Hutch may not make a `{controller}` cgroup",
                hint="Remove the limit; or run `hutch worker stop`, then start the worker with "
                "`systemd-run --user --scope -p Delegate=yes hutch list`.",
            )
        folder = self._folders.setdefault(parent, parent / name)
        folder.mkdir(exist_ok=True)
        is_unified = (parent / "cgroup.controllers").exists()
        for file, value in settings(controller, limits, is_unified).items():
            if "sw" not in file or (folder / file).exists():  # Swap may not be accounted for.
                (folder / file).write_text(value)
        if controller == "memory":
            self._memory = folder


def settings(controller: str, limits: Limits, is_unified: bool) -> dict[str, str]:
    if controller == "pids":
        return {"pids.max": str(limits.processes)}
    if controller == "memory":
        limit = str(limits.memory)
        if is_unified:
            return {"memory.max": limit, "memory.swap.max": "0"}
        return {"memory.limit_in_bytes": limit, "memory.memsw.limit_in_bytes": limit}
    quota = max(1000, round((limits.cpus or 0) * _PERIOD))
    if is_unified:
        return {"cpu.max": f"{quota} {_PERIOD}"}
    return {"cpu.cfs_period_us": str(_PERIOD), "cpu.cfs_quota_us": str(quota)}


def parent_for(controller: str) -> Path | None:
    """The nearest cgroup in which the worker may make children with this controller."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            own = CGROUPS / controllers / path.lstrip("/")
            if not own.exists():  # A container sees only its own cgroup, as the root.
                own = CGROUPS / controllers
            return own if os.access(own, os.W_OK) else None
        if not controllers and (CGROUPS / "cgroup.controllers").exists():
            # In version 2, a cgroup that holds processes cannot pass controllers on.
            own = CGROUPS / path.lstrip("/")
            for each in (own, *own.parents[: len(Path(path).parents)]):
                with suppress(OSError):
                    delegated = (each / "cgroup.subtree_control").read_text().split()
                    if controller in delegated and os.access(each / "cgroup.procs", os.W_OK):
                        return each
    return None


def remove_leftovers(owner: str) -> None:
    """Remove the cgroups of a worker that was killed."""
    for controller in ("memory", "cpu", "pids"):
        if parent := parent_for(controller):
            for folder in parent.glob(f"hutch-{owner}-*"):
                with suppress(OSError):
                    folder.rmdir()
