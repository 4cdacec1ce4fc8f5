"""Connections from inside an environment. Each is served by a thread of its own."""

import logging
import resource
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from hutch.util.relay import reset_on_close
from hutch.util.threads import start_thread
from hutch.worker.policy.activity import Recorder

MAX_CONNECTIONS = 512

_ULIMIT = ", under the worker's limit on processes (`ulimit -u`)"
_NO_THREAD = "the worker could not start a thread, because a limit on processes is reached"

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


class SharedSlots:
    """How many connections all environments together may have open.

    Threads count against the user's limit on processes, and a connection takes up to three. What
    is left must suffice for commands, and for the worker to stop them.
    """

    def __init__(self) -> None:
        processes = resource.getrlimit(resource.RLIMIT_NPROC)[0]
        self.size = sys.maxsize if processes == resource.RLIM_INFINITY else max(processes // 5, 2)
        self.free = threading.BoundedSemaphore(self.size)


class ThreadLimit:
    """Starts the gateway's threads for one environment, for a limited number of connections."""

    def __init__(self, name: str, activity: Recorder, shared: SharedSlots) -> None:
        self._name = name
        self._activity = activity
        self._shared = shared
        # One environment leaves some for the others.
        self._size = min(MAX_CONNECTIONS, shared.size * 3 // 4)
        self._free = threading.BoundedSemaphore(self._size)

    def start(self, task: Callable[[], object]) -> bool:
        """False if no thread was started."""
        if not self._free.acquire(blocking=False):
            cause = "" if self._size == MAX_CONNECTIONS else _ULIMIT
            self._refuse(f"an environment can have {self._size:,} open at once{cause}")
            return False
        if not self._shared.free.acquire(blocking=False):
            self._free.release()
            self._refuse(f"all environments together can have {self._shared.size:,} open{_ULIMIT}")
            return False
        try:
            start_thread(self._run, task, name="gateway-connection")
        except RuntimeError:
            self._release()
            self._refuse(_NO_THREAD)
            return False
        return True

    def _refuse(self, reason: str) -> None:
        self._activity.note(f"Some connections were refused: {reason}.")

    def _release(self) -> None:
        self._shared.free.release()
        self._free.release()

    def _run(self, task: Callable[[], object]) -> None:
        try:
            task()
        except OSError:
            pass  # One side went away.
        except Exception as error:
            if isinstance(error, RuntimeError) and "new thread" in str(error):
                self._refuse(_NO_THREAD)
                return
            # Logged without its text, which may quote a header that holds a secret.
            blank = RuntimeError(type(error).__name__).with_traceback(error.__traceback__)
            log.error("a connection of %s failed", self._name, exc_info=blank)
        finally:
            self._release()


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
