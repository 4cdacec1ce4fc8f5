"""One thread that polls every environment's listening sockets, so that an idle one needs none."""

import logging
import select
import socket
import threading
import time
from collections.abc import Callable

from hutch.util.threads import start_thread

log = logging.getLogger(__name__)


class Poller:
    def __init__(self) -> None:
        self._poll = select.epoll()
        self._callbacks: dict[int, Callable[[], object]] = {}
        self.lock = threading.RLock()
        """While it is held, no callback runs in another thread."""
        self._thread: threading.Thread | None = None

    def register(self, sock: socket.socket, callback: Callable[[], object]) -> None:
        """Call `callback`, which must not block, whenever the non-blocking socket can be read."""
        with self.lock:
            self._callbacks[sock.fileno()] = callback
            self._poll.register(sock, select.EPOLLIN)
            if not self._thread:
                self._thread = start_thread(self._run, name="gateway-poller")

    def unregister(self, sock: socket.socket) -> None:
        with self.lock:
            if self._callbacks.pop(sock.fileno(), None):
                self._poll.unregister(sock)

    def close(self, sock: socket.socket) -> None:
        """Unregister and close it, at a moment when no callback is using it."""
        with self.lock:
            self.unregister(sock)
            sock.close()

    def _run(self) -> None:
        while True:
            for descriptor, _ in self._poll.poll():
                try:
                    with self.lock:
                        if callback := self._callbacks.get(descriptor):
                            callback()
                except (BlockingIOError, ConnectionError):
                    continue
                except Exception:
                    log.exception("the gateway could not accept a connection")
                    time.sleep(0.1)  # Out of descriptors or threads; the socket stays readable.
