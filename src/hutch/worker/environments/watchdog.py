"""The defaults that no cgroup holds: free disk, and memory and processes where there is none.

One thread looks at the machine's totals, which is cheap. It measures environments only when the
totals show that one of them could be past its limit.
"""

import logging
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from hutch.core.records import EndedBy
from hutch.util.threads import start_thread
from hutch.worker.environments import quota
from hutch.worker.environments.disks import WritableMount
from hutch.worker.sandbox.sandbox import Sandbox
from hutch.worker.system import machine, process_tree
from hutch.worker.system.cgroups import Cgroup
from hutch.worker.system.reserve import SLACK, Space

_POLL_SECONDS = 0.1
_STARTING_SECONDS = 1.0
_SPARE_PROCESSES = 16
"""One user's forks fail at the limit. Hutch's own processes must not turn that into a kill."""

log = logging.getLogger(__name__)


class _Disk:
    """The reserve of one file system."""

    def __init__(self) -> None:
        self._written: dict[Sandbox, int] = {}
        """What each had written when it was first measured on a low disk."""
        self._free: int | None = None
        """The free disk at the last such measurement."""

    def check(self, space: Space, writers: dict[Sandbox, list[str | Path]]) -> float:
        """`writers` has the paths that each writes on it. Returns how long the next check waits."""
        if not space.is_low:
            self._written, self._free = {}, None
            return quota.seconds_to_write(space.free - space.reserve)
        # Measuring stops the commands, so it waits until somebody has written a good deal more.
        if self._free is None or abs(self._free - space.free) > max(SLACK, space.free // 64):
            busy = [each for each in writers if each.jobs]
            sizes = {each: quota.held_in(each, writers[each]) for each in busy}
            self._written = {each: self._written.get(each, size) for each, size in sizes.items()}
            self._free = space.free
            for sandbox, size in sizes.items():
                if size > self._written[sandbox] + SLACK:
                    quota.end_commands(sandbox)
        return quota.seconds_to_write(space.free // 2)


class Watchdog:
    def __init__(self) -> None:
        self._followed: dict[Sandbox, tuple[Cgroup, Sequence[WritableMount]]] = {}
        self._lock = threading.Lock()
        self._is_running = False
        self._disks: defaultdict[int, _Disk] = defaultdict(_Disk)
        self._due = 0.0
        self._starting: dict[Sandbox, float] = {}
        """Until when each counts as busy, because a command is about to start."""
        self._wake = threading.Event()

    def follow(self, sandbox: Sandbox, cgroup: Cgroup, mounts: Sequence[WritableMount]) -> None:
        """Until the sandbox closes. Call it before each command."""
        with self._lock:
            self._followed[sandbox] = cgroup, mounts
            if mounts:  # What is written there cannot be dropped later, so no check may be late.
                self._starting[sandbox] = time.monotonic() + _STARTING_SECONDS
                self._wake.set()
            if not self._is_running:
                start_thread(self._run, name="watchdog")
                self._is_running = True

    def _run(self) -> None:
        seconds = _POLL_SECONDS
        while True:
            self._wake.wait(seconds)
            with self._lock:
                self._wake.clear()
                now = time.monotonic()
                self._followed = {each: it for each, it in self._followed.items() if each.is_open}
                self._starting = {each: end for each, end in self._starting.items() if end > now}
                followed, starting = dict(self._followed), set(self._starting)
            seconds = _POLL_SECONDS
            try:
                if busy := {s: it for s, it in followed.items() if s in starting or s.jobs}:
                    waits = self._check_disks({each: it[1] for each, it in busy.items()})
                    seconds = min([seconds, *waits])
                    self._check_without_cgroups({each: it[0] for each, it in busy.items()})
            except Exception:
                log.exception("the default limits were not checked")

    def _check_disks(self, busy: dict[Sandbox, Sequence[WritableMount]]) -> Iterator[float]:
        """Yields how long the next check of each can wait."""
        disk = next(iter(busy)).disk
        own = disk.stat().st_dev
        spaces = {own: Space.of(disk)}
        writers: dict[int, dict[Sandbox, list[str | Path]]] = {
            own: {s: [s.upper, *s.other_folders] for s in busy}
        }
        for sandbox, mounts in busy.items():
            for mount in mounts:
                if space := spaces.get(mount.device) or mount.space():
                    spaces[mount.device] = space
                    paths = writers.setdefault(mount.device, {}).setdefault(sandbox, [])
                    paths.append(mount.source)
        for device, space in spaces.items():
            yield self._disks[device].check(space, writers[device])

    def _check_without_cgroups(self, busy: dict[Sandbox, Cgroup]) -> None:
        if (began := time.monotonic()) < self._due:
            return
        environments = defaultdict(list)
        for sandbox, cgroup in busy.items():
            if not (cgroup.holds("memory") and cgroup.counts_refused_forks):
                environments[cgroup].append(sandbox)
        if not environments:
            return
        memory, processes = machine.used_memory(), machine.used_processes()
        for cgroup, sandboxes in environments.items():
            if not cgroup.holds("memory") and memory > cgroup.size.memory:
                _check_memory(cgroup, sandboxes)
            if not cgroup.counts_refused_forks and processes > cgroup.size.processes:
                _check_processes(cgroup, sandboxes)
        self._due = began + 5 * (time.monotonic() - began)


def _check_memory(cgroup: Cgroup, sandboxes: list[Sandbox]) -> None:
    """Kill the largest process, as the kernel would."""
    pids = _processes(sandboxes)
    if sum(map(process_tree.resident_memory, pids)) > cgroup.size.memory:
        sizes = {pid: process_tree.own_memory(pid) for pid in pids}
        if sum(sizes.values()) > cgroup.size.memory:
            cgroup.measured["memory"] += 1
            process_tree.send(max(sizes, key=sizes.__getitem__), signal.SIGKILL)


def _check_processes(cgroup: Cgroup, sandboxes: list[Sandbox]) -> None:
    """RLIMIT_NPROC counts for each user of each container, so together they can have more."""
    count = sum(map(process_tree.thread_count, _processes(sandboxes)))
    if count >= cgroup.size.processes:  # The kernel refuses forks here, and tells nobody.
        cgroup.measured["pids"] += 1
    if count > cgroup.size.processes + _SPARE_PROCESSES and not cgroup.holds("pids"):
        jobs = [job for sandbox in sandboxes for job in sandbox.jobs]
        for job in jobs:
            job.mark(EndedBy.STOP)
        for job in jobs:
            job.kill(EndedBy.STOP)


def _processes(sandboxes: list[Sandbox]) -> set[int]:
    return set(process_tree.tree(root for each in sandboxes for root in each.roots))


watchdog = Watchdog()
