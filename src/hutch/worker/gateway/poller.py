"""One thread that waits at every environment's sockets, so that an idle one needs none."""

import logging
import select
import socket
import threading
import time
from collections.abc import Callable

log = logging.getLogger(__name__)


class Doorman:
    def __init__(self) -> None:
        self._poll = select.epoll()
        self._answers: dict[int, Callable[[], object]] = {}
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def watch(self, door: socket.socket, answer: Callable[[], object]) -> None:
        """Call `answer`, which must not block, whenever the non-blocking socket can be read."""
        with self._lock:
            self._answers[door.fileno()] = answer
            self._poll.register(door, select.EPOLLIN)
            if not self._thread:
                self._thread = threading.Thread(target=self._wait, name="doorman", daemon=True)
                self._thread.start()

    def forget(self, door: socket.socket) -> None:
        with self._lock:
            if self._answers.pop(door.fileno(), None):
                self._poll.unregister(door)

    def _wait(self) -> None:
        while True:
            for descriptor, _ in self._poll.poll():
                try:
                    with self._lock:
                        if answer := self._answers.get(descriptor):
                            answer()
                except (BlockingIOError, ConnectionError):
                    continue
                except Exception:
                    log.exception("the gateway could not take a connection")
                    time.sleep(0.1)  # Out of descriptors or threads; the socket stays readable.
