"""The defaults that no cgroup holds: free disk, and memory and processes where there is none.

One thread looks at the machine's totals, which is cheap. It measures environments only when the
totals show that one of them could be past its limit.
"""

import logging
import shutil
import signal
import threading
import time
from collections import defaultdict

from hutch.core.records import EndedBy
from hutch.util.threads import start_thread
from hutch.worker.environments import quota
from hutch.worker.sandbox.sandbox import Sandbox
from hutch.worker.system import machine, process_tree
from hutch.worker.system.cgroups import Cgroup

_POLL_SECONDS = 0.1
_SPARE_PROCESSES = 16
"""One user's forks fail at the limit. Hutch's own processes must not turn that into a kill."""

log = logging.getLogger(__name__)


class Watchdog:
    def __init__(self) -> None:
        self._cgroups: dict[Sandbox, Cgroup] = {}
        self._lock = threading.Lock()
        self._is_running = False
        self._written: dict[Sandbox, int] = {}
        """What each had written when it was first measured on a low disk."""
        self._free: int | None = None
        """The free disk at the last such measurement."""
        self._due = 0.0

    def follow(self, sandbox: Sandbox, cgroup: Cgroup) -> None:
        """Until the sandbox closes."""
        with self._lock:
            self._cgroups[sandbox] = cgroup
            if not self._is_running:
                start_thread(self._run, name="watchdog")
                self._is_running = True

    def _run(self) -> None:
        seconds = _POLL_SECONDS
        while True:
            time.sleep(seconds)
            with self._lock:
                followed = {each: held for each, held in self._cgroups.items() if each.is_open}
                self._cgroups = dict(followed)
            seconds = _POLL_SECONDS
            try:
                if busy := {each: held for each, held in followed.items() if each.jobs}:
                    seconds = min(seconds, self._check_disk(list(busy)))
                    self._check_without_cgroups(busy)
            except Exception:
                log.exception("the default limits were not checked")

    def _check_disk(self, sandboxes: list[Sandbox]) -> float:
        """Returns how long the next check can wait."""
        disk = sandboxes[0].disk
        free, reserve = shutil.disk_usage(disk).free, machine.disk_reserve(disk)
        if free >= reserve:
            self._written, self._free = {}, None
            return quota.seconds_to_write(free - reserve)
        # Measuring stops the commands, so it waits until somebody has written a good deal more.
        if self._free is None or abs(self._free - free) > max(
            quota.SLACK, min(free, reserve) // 64
        ):
            sizes = {each: quota.written(each, frozen=True) for each in sandboxes}
            self._written = {each: self._written.get(each, size) for each, size in sizes.items()}
            self._free = free
            for sandbox, size in sizes.items():
                if size > self._written[sandbox] + quota.SLACK:
                    quota.end_commands(sandbox)
        return quota.seconds_to_write(free // 2)

    def _check_without_cgroups(self, busy: dict[Sandbox, Cgroup]) -> None:
        if (began := time.monotonic()) < self._due:
            return
        environments = defaultdict(list)
        for sandbox, cgroup in busy.items():
            if not (cgroup.holds("memory") and cgroup.holds("pids")):
                environments[cgroup].append(sandbox)
        if not environments:
            return
        memory, processes = machine.used_memory(), machine.used_processes()
        for cgroup, sandboxes in environments.items():
            if not cgroup.holds("memory") and memory > cgroup.size.memory:
                _check_memory(cgroup, sandboxes)
            if not cgroup.holds("pids") and processes > cgroup.size.processes:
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
    if count > cgroup.size.processes + _SPARE_PROCESSES:
        jobs = [job for sandbox in sandboxes for job in sandbox.jobs]
        cgroup.measured["pids"] += 1
        for job in jobs:
            job.mark(EndedBy.STOP)
        for job in jobs:
            job.kill(EndedBy.STOP)


def _processes(sandboxes: list[Sandbox]) -> set[int]:
    return set(process_tree.tree(root for each in sandboxes for root in each.roots))


watchdog = Watchdog()
