"""Threads that are used again, since starting one is a good part of a short call."""

import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from queue import SimpleQueue
from typing import Any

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


def in_thread(work: Callable[..., object], *args: Any) -> threading.Thread:
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread


class Acceptor:
    """Hands each connection to `serve`, in a thread of its own."""

    def __init__(self, listener: socket.socket, serve: Callable[[socket.socket], object]) -> None:
        self.address = listener.getsockname()
        self._listener = listener
        self._serve = serve
        self._closed = False
        in_thread(self._accept)

    def close(self) -> None:
        self._closed = True
        with suppress(OSError):  # Linux wakes `accept` on a shutdown, macOS on a close.
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        while not self._closed:
            try:
                in_thread(self._serve, self._listener.accept()[0])
            except OSError:  # Closed, or out of descriptors for now.
                time.sleep(0.05)


@contextmanager
def if_free(*locks: "threading.RLock", within: float = 0) -> Iterator[bool]:
    """Tells whether all of them are held."""
    with ExitStack() as held:
        for lock in locks:
            if not lock.acquire(timeout=within):
                yield False
                return
            held.callback(lock.release)
        yield True
