"""Starting daemon threads, which never keep the process from exiting, and trying locks."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue
from typing import Protocol, TypeVarTuple

Args = TypeVarTuple("Args")
Task = Callable[[], object]

_MAX_IDLE_THREADS = 64

_idle_threads: list[SimpleQueue[Task]] = []


def start_thread(
    target: Callable[[*Args], object], *args: *Args, name: str | None = None
) -> threading.Thread:
    """Run `target(*args)` in a new thread."""
    thread = threading.Thread(target=target, args=args, name=name, daemon=True)
    thread.start()
    return thread


def run_in_pool(task: Task) -> None:
    """Run `task` in an idle thread, or in a new one. It never waits behind another task.

    For short calls, where starting a thread would be a large part of the cost. A task must not
    change its thread's namespaces or credentials, since the thread is used again.
    """
    try:
        queue = _idle_threads.pop()
    except IndexError:
        queue = SimpleQueue()
        start_thread(_run_tasks, queue)
    queue.put(task)


def _run_tasks(queue: SimpleQueue[Task]) -> None:
    while True:
        queue.get()()
        if len(_idle_threads) >= _MAX_IDLE_THREADS:
            return
        _idle_threads.append(queue)


class _Lock(Protocol):
    def acquire(self, *, blocking: bool) -> bool: ...

    def release(self) -> None: ...


@contextmanager
def try_locks(*locks: _Lock) -> Iterator[bool]:
    """Yield whether every lock was acquired. Those that were are released after the block."""
    with ExitStack() as held:
        for lock in locks:
            if not lock.acquire(blocking=False):
                yield False
                return
            held.callback(lock.release)
        yield True
