"""Finding, freezing and ending the processes below one."""

import os
import signal
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

_FREEZING_SECONDS = 2.0


def children(pid: int) -> list[int]:
    found: list[int] = []
    for thread in _threads(pid):
        with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb", 0) as listing:
            found += map(int, listing.read().split())
    return found


def send(pid: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, number)


def kill_strays(pid: int) -> None:
    """End the orphans that a container's first process has inherited, and all below them."""
    deadline = time.monotonic() + _FREEZING_SECONDS
    while time.monotonic() < deadline:
        strays = [each for each in children(pid) if _is_stray(each, pid)]
        if not strays:
            return
        for each in strays:
            strays += children(each)
            send(each, signal.SIGKILL)
        time.sleep(0.001)


@contextmanager
def frozen(roots: Iterable[int]) -> Iterator[None]:
    """Stop whole trees. Parents stop first and go on last, so that no shell sees a stopped job."""
    stopped = []
    deadline = time.monotonic() + _FREEZING_SECONDS
    try:
        generation = list(roots)
        while generation:
            running = [pid for pid in generation if _state(pid) not in "TtZ"]
            for pid in running:
                send(pid, signal.SIGSTOP)
            stopped += running
            while running and time.monotonic() < deadline:
                if running := [pid for pid in running if not _is_stopped(pid)]:
                    time.sleep(0.0001)
            generation = [child for pid in generation for child in children(pid)]
        yield
    finally:
        for pid in reversed(stopped):
            send(pid, signal.SIGCONT)


def _is_stray(pid: int, session: int) -> bool:
    try:
        return os.getsid(pid) != session and _state(pid) != "Z"
    except ProcessLookupError:
        return False


def _is_stopped(pid: int) -> bool:
    # A thread in state D, such as the parent of a vfork, stops before it runs anything new.
    return all(_state(pid, thread) in "TtZD" for thread in _threads(pid))


def _threads(pid: int) -> list[str]:
    try:
        return os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []


def _state(pid: int, thread: str | None = None) -> str:
    try:
        with open(f"/proc/{pid}/task/{thread or pid}/stat", "rb", 0) as status:
            return chr(status.read(512).rpartition(b") ")[2][0])
    except (OSError, IndexError):
        return "Z"
