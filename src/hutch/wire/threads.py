"""Threads that are used again, since starting one is a good part of a short call."""

import threading
from collections.abc import Callable
from queue import SimpleQueue

_MOST_IDLE = 16

Work = Callable[[], object]

_idle: list[SimpleQueue[Work]] = []


def run_aside(work: Work) -> None:
    """Never queues behind other work, and never keeps the process from leaving."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_take_work, args=[inbox], daemon=True).start()
    inbox.put(work)


def _take_work(inbox: SimpleQueue[Work]) -> None:
    while True:
        inbox.get()()
        if len(_idle) >= _MOST_IDLE:
            return
        _idle.append(inbox)
