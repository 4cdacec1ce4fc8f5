"""Connections from inside an environment. Each is served by a thread of its own."""

import logging
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from hutch.util.relay import reset_on_close
from hutch.util.threads import start_thread
from hutch.worker.policy.activity import Recorder

MAX_CONNECTIONS = 512

S = TypeVar("S", bound=socket.socket)

log = logging.getLogger(__name__)


class Connection:
    """The socket from inside, and every socket that was opened on its behalf."""

    def __init__(self, inside: socket.socket) -> None:
        self.inside = inside
        self._sockets = [inside]
        self._lock = threading.Lock()
        self._aborted = False

    def own(self, other: S) -> S:
        """Close `other` when this connection ends."""
        with self._lock:
            self._sockets = [each for each in self._sockets if each.fileno() >= 0] + [other]
            if self._aborted:
                raise ConnectionAbortedError
        return other

    def release(self, other: socket.socket) -> None:
        """Close `other` now."""
        with self._lock:
            other.close()

    def abort(self) -> None:
        """Wake the connection's thread, whichever socket it is blocked on."""
        with self._lock:
            self._aborted = True
            for each in self._sockets:
                with suppress(OSError):
                    socket.socket.shutdown(each, socket.SHUT_RDWR)

    def close(self) -> None:
        with self._lock:
            for each in self._sockets:
                each.close()


class ThreadLimit:
    """Starts the gateway's threads for one environment, up to `MAX_CONNECTIONS` at a time."""

    def __init__(self, name: str, activity: Recorder) -> None:
        self._name = name
        self._activity = activity
        self._slots = threading.BoundedSemaphore(MAX_CONNECTIONS)

    def start(self, task: Callable[[], object]) -> bool:
        """False if no thread was started."""
        if not self._slots.acquire(blocking=False):
            self._activity.note("Too many connections were open at once, so some were refused.")
            return False
        try:
            start_thread(self._run, task, name="gateway-connection")
        except RuntimeError:
            self._slots.release()
            return False
        return True

    def _run(self, task: Callable[[], object]) -> None:
        try:
            task()
        except OSError:
            pass  # One side went away.
        except Exception as error:
            # Logged without its text, which may quote a header that holds a secret.
            blank = RuntimeError(type(error).__name__).with_traceback(error.__traceback__)
            log.error("a connection of %s failed", self._name, exc_info=blank)
        finally:
            self._slots.release()


class Connections:
    """The open connections of one listening socket."""

    def __init__(self, threads: ThreadLimit, handler: Callable[[Connection], object]) -> None:
        self._threads = threads
        self._handler = handler
        self._open: set[Connection] = set()

    def accept(self, listener: socket.socket) -> None:
        connection = Connection(listener.accept()[0])
        self._open.add(connection)
        if not self._threads.start(lambda: self._serve(connection)):
            reset_on_close(connection.inside)
            self._close(connection)

    def abort(self) -> None:
        for connection in list(self._open):
            connection.abort()

    def _serve(self, connection: Connection) -> None:
        try:
            self._handler(connection)
        except Exception:
            reset_on_close(connection.inside)
            raise
        finally:
            self._close(connection)

    def _close(self, connection: Connection) -> None:
        self._open.discard(connection)
        connection.close()
