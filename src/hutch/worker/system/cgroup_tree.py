"""The worker's own cgroup, in either version.

    hutch-ID              limits the worker and its environments together
        worker            a leaf, since a cgroup that holds processes cannot pass controllers on
        environments      leaves the worker room for its threads
            env-ID ...    one for each environment: see `cgroups`

Version 1 has such a tree for each controller.
"""

import fcntl
import logging
import os
import secrets
import time
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from hutch.worker.system import systemd
from hutch.worker.system.linux import descriptor
from hutch.worker.system.machine import Size

CONTROLLERS = ("memory", "pids", "cpu")

_STARTING_SECONDS = 60
"""A younger tree may be one that its worker has yet to lock."""

log = logging.getLogger(__name__)


class CgroupTree:
    def __init__(self, mount: Path, membership: Path) -> None:
        self.mount = mount
        """Where cgroups can be written. It changes as the worker makes its own mounts."""
        self.name = f"hutch-{secrets.token_hex(6)}"
        self._membership = membership
        self._folders: dict[str, Path] = {}

    @cached_property
    def is_unified(self) -> bool:
        return (self.mount / "cgroup.controllers").exists()

    @cached_property
    def machine(self) -> Size:
        """As seen from where the worker was started, so that moving escapes no limit."""
        owns = filter(None, map(self._own, CONTROLLERS))
        return Size.of_machine(each for own in owns for each in self._upwards(own))

    def folder(self, controller: str) -> Path | None:
        """Where environments get their cgroups. None if this controller cannot be had."""
        top = self._folders.get(controller)
        return self.mount / top / "environments" if top else None

    def enter(self) -> None:
        """Make the tree, as far as that is allowed, and move this process into it."""
        _ = self.machine  # Before the move.
        in_scope = self.is_unified and systemd.enter_scope(self.name)
        for parent, controllers in self._parents(in_scope).items():
            try:
                self._make(parent / self.name, controllers, in_scope)
            except OSError as error:
                log.warning("no cgroup was made in %s: %s", parent, error)
            else:
                self._folders |= dict.fromkeys(
                    controllers, parent.relative_to(self.mount) / self.name
                )

    def remove(self) -> None:
        """Remove the tree from outside, and those of killed workers. systemd removes a scope."""
        for parent in self._parents(in_scope=False):
            for top in parent.glob("hutch-*"):
                with suppress(OSError), descriptor(os.open(top, os.O_RDONLY)) as lock:
                    is_old = time.time() - top.stat().st_mtime > _STARTING_SECONDS
                    if top.name == self.name or (is_old and (top / "worker").exists()):
                        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        for each in (
                            *top.glob("*/env-*"),
                            top / "environments",
                            top / "worker",
                            top,
                        ):
                            with suppress(OSError):
                                each.rmdir()

    def settings(self, controller: str, size: Size) -> dict[str, int | str]:
        """The files that hold a cgroup to this size."""
        if controller == "pids":
            return {"pids.max": size.processes}
        if controller != "memory":
            return {}
        if self.is_unified:
            return {"memory.max": size.memory, "memory.swap.max": size.swap}
        both = size.memory + size.swap
        return {"memory.limit_in_bytes": size.memory, "memory.memsw.limit_in_bytes": both}

    def entry(self, folder: Path) -> Path:
        """The file to which a process with one thread writes 0 to move into a cgroup."""
        # Unlike `cgroup.procs`, `tasks` takes no lock that waits for every CPU.
        return folder / ("cgroup.procs" if self.is_unified else "tasks")

    def _make(self, top: Path, controllers: Collection[str], in_scope: bool) -> None:
        (top / "worker").mkdir(parents=True)
        (inner := top / "environments").mkdir()
        fcntl.flock(os.open(top, os.O_RDONLY), fcntl.LOCK_SH)  # Held until the worker exits.
        if self.is_unified or set(controllers) != {"cpu"}:
            self.entry(top / "worker").write_text("0")
        if self.is_unified:
            enabled = " ".join(f"+{each}" for each in controllers)
            for folder in (top.parent, top, inner) if in_scope else (top, inner):
                (folder / "cgroup.subtree_control").write_text(enabled)
        for controller in controllers:
            write_settings(top, self.settings(controller, self.machine.for_worker))
        if "pids" in controllers:
            write_settings(inner, {"pids.max": self.machine.processes_for_environments})

    def _parents(self, in_scope: bool) -> dict[Path, list[str]]:
        """Where trees can be made, and with which controllers."""
        found: dict[Path, list[str]] = {}
        if not self.is_unified:
            for controller in CONTROLLERS:
                if (own := self._own(controller)) and os.access(own, os.W_OK):
                    found.setdefault(own, []).append(controller)
        elif own := self._own(""):
            if in_scope:
                return {own: _listed(own / "cgroup.controllers")}
            # A process is in one cgroup only, so that one must have every controller.
            places = [
                (each, _listed(each / "cgroup.subtree_control"))
                for each in self._upwards(own)
                if os.access(each / "cgroup.procs", os.W_OK)
            ]
            parent, controllers = max(places, key=lambda each: len(each[1]), default=(own, []))
            found = {parent: controllers} if controllers else {}
        return found

    def _own(self, controller: str) -> Path | None:
        with suppress(FileNotFoundError):
            for line in self._membership.read_text().splitlines():
                _, controllers, path = line.split(":", 2)
                if not controllers if self.is_unified else controller in controllers.split(","):
                    top = self.mount / controllers
                    # A container may see only its own cgroup, as the root.
                    own = top / path.lstrip("/")
                    return own if ".." not in own.parts and own.exists() else top
        return None

    def _upwards(self, folder: Path) -> list[Path]:
        return [each for each in (folder, *folder.parents) if each.is_relative_to(self.mount)]


def write_settings(folder: Path, settings: dict[str, int | str]) -> None:
    for file, value in settings.items():
        if "sw" not in file or (folder / file).exists():  # Swap may not be accounted for.
            (folder / file).write_text(str(value))


def _listed(file: Path) -> list[str]:
    with suppress(OSError):
        return [each for each in CONTROLLERS if each in file.read_text().split()]
    return []


worker_tree = CgroupTree(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup"))
