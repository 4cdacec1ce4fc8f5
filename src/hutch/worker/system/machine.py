"""The size of the machine, and how much of it Hutch may take by default."""

import os
import resource
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hutch.core.config import Limits
from hutch.errors import ConfigError

MAX_PROCESSES = 8192
"""An environment's default, on a machine that has room for twice as many."""

_MIN_THREADS = 256
"""Left for the worker."""
_GB = 1 << 30


@dataclass(frozen=True)
class Size:
    memory: int
    swap: int
    processes: int
    """Threads count too, as they do for the kernel."""

    @classmethod
    def of_machine(cls, cgroups: Iterable[Path]) -> Self:
        """`cgroups` are those that hold this process, whose limits make the machine smaller."""
        cgroups, info = list(cgroups), _memory_info()
        names = ("memory.max", "memory.limit_in_bytes")
        memory = [info["MemTotal"], *_numbers(each / name for each in cgroups for name in names)]
        kernel = [Path("/proc/sys/kernel", name) for name in ("pid_max", "threads-max")]
        processes = _numbers([*kernel, *(each / "pids.max" for each in cgroups)])
        if (own := resource.getrlimit(resource.RLIMIT_NPROC)[0]) > 0:
            processes.append(own)
        return cls(
            int((_setting("HUTCH_MEMORY_GB") or 0) * _GB) or min(memory),
            info["SwapTotal"],
            int(_setting("HUTCH_PROCESSES") or min(processes, default=2 * MAX_PROCESSES)),
        )

    @property
    def for_worker(self) -> "Size":
        """The share of the worker and all its environments together."""
        processes = max(self.processes * 9 // 10, self.processes_for_environments + _MIN_THREADS)
        return Size(self.memory * 9 // 10, self.swap * 3 // 4, processes)

    @property
    def processes_for_environments(self) -> int:
        """For all of them together."""
        return self.processes * 3 // 4

    @property
    def for_environment(self) -> "Size":
        return Size(self.memory * 4 // 5, self.swap // 2, min(MAX_PROCESSES, self.processes // 2))

    def under(self, limits: Limits) -> "Size":
        """The share of an environment with these limits."""
        default = self.for_environment

        def amount(key: str) -> int:
            usual: int = getattr(default, key)
            asked = getattr(limits, key) or usual
            return min(asked, usual) if key in limits.untrusted else asked

        return Size(amount("memory"), 0 if limits.memory else default.swap, amount("processes"))


def wanted_reserve() -> int | None:
    """How many bytes of each disk the worker's settings say must stay free."""
    wanted = _setting("HUTCH_MIN_FREE_GB")
    return None if wanted is None else int(wanted * _GB)


def used_memory() -> int:
    """By everything on the machine."""
    info = _memory_info()
    return info["MemTotal"] - info["MemAvailable"]


def used_processes() -> int:
    """By everything on the machine."""
    return int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])


def _memory_info() -> dict[str, int]:
    rows = map(str.split, Path("/proc/meminfo").read_text().splitlines())
    return {name.rstrip(":"): int(kilobytes) << 10 for name, kilobytes, *_ in rows}


def _numbers(files: Iterable[Path]) -> list[int]:
    found = []
    for file in files:
        with suppress(OSError, ValueError):  # "max" is no limit.
            found.append(int(file.read_text()))
    return found


def _setting(name: str) -> float | None:
    if not (text := os.environ.get(name)):
        return None
    with suppress(ValueError):
        if 0 <= (number := float(text)) < 1e9:
            return number
    raise ConfigError(f"{name} is {text!r}, which is no amount", hint="Set it to a number.")
