"""Waking other threads only once a step's reply has had a head start.

A thread that woke would compete with the reply for the interpreter, and perhaps for the core.
A timerfd can be set without waking any thread.
"""

import logging
import os
import threading
from collections import deque
from collections.abc import Callable
from functools import cache

from hutch.util.threads import start_thread
from hutch.worker.system import linux

_HEAD_START_SECONDS = 0.008

log = logging.getLogger(__name__)

_waiting: deque[Callable[[], object]] = deque()
_lock = threading.Lock()


def defer(wake: Callable[[], object]) -> None:
    """Call back in a moment, in the order given. The callback must not block."""
    with _lock:
        if not _waiting:
            linux.set_timer(_timer(), _HEAD_START_SECONDS)
        _waiting.append(wake)


def hasten() -> None:
    """Call back now, since the worker is about to wait for a command."""
    with _lock:
        due = list(_waiting)
        _waiting.clear()
    for wake in due:
        try:
            wake()
        except Exception:
            log.exception("a deferred call failed")


@cache
def _timer() -> int:
    timer = linux.new_timer()
    start_thread(_call_back, timer)
    return timer


def _call_back(timer: int) -> None:
    while os.read(timer, 8):
        hasten()
