"""As PID 1, the worker inherits the helpers that runtimes leave behind, and must collect them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


class Reaper:
    """The worker inherits containers too, but their jobs claim them and wait for them."""

    def __init__(self) -> None:
        self.claimed: set[int] = set()
        self._starts: set[object] = set()
        self._seen: tuple[set[int], set[object]] = set(), set()

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Around the start of a process that will be claimed."""
        self._starts.add(start := object())
        try:
            yield
        finally:
            self._starts.discard(start)

    def collect(self) -> None:
        """Reap those that had ended by the last call, once nobody can claim them any more."""
        ended, starts = self._seen
        if starts & self._starts:
            return
        for pid in ended - self.claimed:
            with suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)
        claimed = set(self.claimed)
        children = set(map(int, Path("/proc/self/task/1/children").read_text().split()))
        self.claimed -= {pid for pid in claimed - children if not os.path.exists(f"/proc/{pid}")}
        self._seen = set(filter(_has_ended, children - claimed)), set(self._starts)


def _has_ended(pid: int) -> bool:
    with suppress(ChildProcessError):
        return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
    return False


orphans = Reaper()
