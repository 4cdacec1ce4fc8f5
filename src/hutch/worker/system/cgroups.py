"""An environment's limits on memory, CPU and processes: those of its config, or the defaults."""

import logging
import os
import secrets
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from hutch.core.config import Limits
from hutch.core.text import size_text
from hutch.errors import Unavailable
from hutch.util.threads import run_in_pool
from hutch.worker.system import linux, process_tree
from hutch.worker.system.cgroup_tree import CgroupTree, worker_tree, write_settings
from hutch.worker.system.id_maps import has_many_ids
from hutch.worker.system.user_namespaces import limited_namespace

OWN_PROCESSES = 2
"""A command's init, and the container's first process."""
DELEGATION_HINT = (
    "Log in so that `systemctl --user status` works (Debian needs `dbus-user-session`). Before "
    "systemd 252, `cpu` also needs `Delegate=cpu memory pids` under `[Service]` in "
    "`sudo systemctl edit user@.service`, and a new login. Then run `hutch worker stop`."
)

_NEEDS_TRUST = (
    " That is the default: the higher `limits.{}` applies to new environments after `hutch trust`."
)
_PERIOD = 100_000
_ADOPTION_ROUNDS = 20
_KEYS = {"memory": "memory", "cpu": "cpus", "pids": "processes"}

log = logging.getLogger(__name__)


class Cgroup:
    """Holds all the containers of one environment.

    A limit of the config is in force before a container starts, or is refused. A default is never
    refused and delays nothing: where no cgroup holds it, the watchdog does.
    """

    def __init__(self, limits: Limits, tree: CgroupTree = worker_tree) -> None:
        self.limits = limits
        self.size = tree.machine.under(limits)
        self.measured: Counter[str] = Counter()
        """How often the watchdog has found each controller's limit reached."""
        self._tree = tree
        self._users: int | None = None
        self._is_made = self._is_closed = False
        self._lock = threading.Lock()
        self._counters: dict[str, int] = {}
        """Open files, since each command reads them twice."""
        self._counting = threading.Lock()
        self._required = [name for name, key in _KEYS.items() if getattr(limits, key) is not None]
        name = f"env-{secrets.token_hex(4)}"
        self._folders = {
            controller: parent / name
            for controller in ("memory", "pids", *(["cpu"] if limits.cpus else []))
            if (parent := tree.folder(controller))
        }
        try:
            self._enforce_config()
        except BaseException:
            self.close()
            raise

    @property
    def user_namespace(self) -> str | None:
        """The path of one that the containers must join, where no cgroup limits their processes."""
        return None if self._users is None else f"/proc/{os.getpid()}/fd/{self._users}"

    @property
    def counts_refused_forks(self) -> bool:
        return "pids" in self._folders

    def holds(self, controller: str) -> bool:
        """Whether the kernel enforces that limit."""
        return controller in self._folders or (controller == "pids" and self._users is not None)

    def entries(self) -> list[Path]:
        """The files to which a runtime must write 0 before it starts. Then call `adopt`."""
        if self._joins_late:
            return []
        self._make()
        return [self._tree.entry(folder) for folder in dict.fromkeys(self._folders.values())]

    def adopt(self, pid: int) -> None:
        """Move a process that has just started, and those below it, unless `entries` has."""
        if self._joins_late and self._folders:
            run_in_pool(lambda: self._move_tree(pid))

    def memory_kills(self) -> int:
        file = "memory.events" if self._tree.is_unified else "memory.oom_control"
        return self._count("memory", file, b"oom_kill")

    def refused_forks(self) -> int:
        return self._count("pids", "pids.events", b"max")

    def memory_note(self) -> str:
        limit, most = size_text(self.size.memory), self._tree.machine.for_worker.memory
        if self.size.memory > most:
            return (
                f"A process was killed for going past the memory limit of {size_text(most)}, "
                "which is the share of all environments on this machine."
            )
        if self.limits.memory:
            lack = _NEEDS_TRUST.format("memory") if self.limits.memory > self.size.memory else ""
            return f"A process was killed for going past the memory limit of {limit}.{lack}"
        return (
            f"A process was killed because memory ran out. An environment may use {limit} of "
            "this machine's by default, if that much is free. `limits.memory` raises that, after "
            "`hutch trust`."
        )

    def processes_note(self) -> str:
        default = " by default. `limits.processes` raises that, after `hutch trust`"
        how = "" if self.limits.processes else default
        is_held_back = (self.limits.processes or 0) > self.size.processes
        lack = _NEEDS_TRUST.format("processes") if is_held_back else ""
        return f"The environment is limited to {self.size.processes:,} processes{how}.{lack}"

    def untrusted_notes(self) -> list[str]:
        """One for each limit of the config that stays at the default for lack of trust."""
        return [
            f"`limits.{key}` is held at {text(amount)}.{_NEEDS_TRUST.format(key)}"
            for key, text in (("memory", size_text), ("processes", "{:,}".format))
            if (getattr(self.limits, key) or 0) > (amount := getattr(self.size, key))
        ]

    def close(self) -> None:
        users, self._users = self._users, None
        if users is not None:
            os.close(users)
        with self._counting:
            self._is_closed = True
            while self._counters:
                os.close(self._counters.popitem()[1])
        run_in_pool(self._remove)

    @property
    def _joins_late(self) -> bool:
        """In version 2 a move waits for every CPU, which can take longer than a whole step.

        Until it is done, the limits of the worker's tree hold.
        """
        return self._tree.is_unified and not self._required

    def _enforce_config(self) -> None:
        # An earlier kernel counts only for each user, which is no bound where there are several.
        is_countable = linux.kernel_version() >= (5, 14) or not has_many_ids()
        for controller in self._required:
            if controller in self._folders:
                continue
            if not (controller == "pids" and is_countable):
                raise Unavailable(
                    f"`limits.{_KEYS[controller]}` cannot be enforced here: "
                    f"Hutch may not make a `{controller}` cgroup",
                    hint="See `hutch doctor` for how to get a cgroup. Or remove the limit, and "
                    "then run `hutch trust`, because that loosens the project's config.",
                )
            self._users = limited_namespace(self.size.processes + OWN_PROCESSES)
        if self._required:
            self._make()

    def _make(self) -> None:
        with self._lock:
            if self._is_made or self._is_closed:
                return
            for controller, folder in list(self._folders.items()):
                try:
                    folder.mkdir(exist_ok=True)
                    write_settings(folder, self._settings(controller))
                except OSError:
                    if controller in self._required:
                        raise
                    log.exception("a default limit has no cgroup")
                    self._folders = {k: v for k, v in self._folders.items() if k != controller}
            self._is_made = True

    def _settings(self, controller: str) -> dict[str, int | str]:
        if controller != "cpu":
            return self._tree.settings(controller, self.size)
        quota = max(1000, round((self.limits.cpus or 0) * _PERIOD))
        if self._tree.is_unified:
            return {"cpu.max": f"{quota} {_PERIOD}"}
        return {"cpu.cfs_period_us": _PERIOD, "cpu.cfs_quota_us": quota}

    def _move_tree(self, root: int) -> None:
        self._make()
        moved: set[int] = set()
        for folder in set(self._folders.values()):
            for _ in range(_ADOPTION_ROUNDS):  # A process that was not moved yet may have forked.
                if not (found := [pid for pid in process_tree.tree([root]) if pid not in moved]):
                    break
                moved.update(found)
                for pid in found:
                    try:
                        self._tree.entry(folder).write_text(str(pid))
                    except ProcessLookupError:
                        pass
                    except OSError:
                        if not self._is_closed:
                            log.exception("a process was not moved to its cgroup")
                        return

    def _count(self, controller: str, file: str, key: bytes) -> int:
        counted = self.measured[controller]
        if self._is_made and (folder := self._folders.get(controller)):
            words = self._read_counters(folder, file).split()
            counted += int(words[words.index(key) + 1]) if key in words else 0
        return counted

    def _read_counters(self, folder: Path, file: str) -> bytes:
        with self._counting, suppress(OSError):
            if not self._is_closed:
                if file not in self._counters:
                    self._counters[file] = os.open(folder / file, os.O_RDONLY)
                return os.pread(self._counters[file], 1024, 0)
        return b""

    def _remove(self) -> None:
        with self._lock:
            for folder in set(self._folders.values()):
                for _ in range(100):  # Its processes may still be ending.
                    with suppress(OSError):
                        folder.rmdir()
                    if not folder.exists():
                        break
                    time.sleep(0.05)
