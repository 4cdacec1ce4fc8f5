"""One connection from inside, served by a thread of its own, with every socket that it opens."""

import logging
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from hutch.util.relay import reset_on_close

if TYPE_CHECKING:
    from hutch.worker.gateway.guard import Guard

S = TypeVar("S", bound=socket.socket)

log = logging.getLogger(__name__)


class Passage:
    def __init__(self, guard: "Guard", inside: socket.socket) -> None:
        self.guard = guard
        self.inside = inside
        self._sockets = [inside]
        self._lock = threading.Lock()
        self._aborted = False

    def hold(self, other: S) -> S:
        """Close it when the passage ends."""
        with self._lock:
            self._sockets = [each for each in self._sockets if each.fileno() >= 0] + [other]
            if self._aborted:
                raise ConnectionAbortedError
        return other

    def release(self, other: socket.socket) -> None:
        with self._lock:
            other.close()

    def abort(self) -> None:
        """Wake the thread, whatever it waits for."""
        with self._lock:
            self._aborted = True
            for each in self._sockets:
                with suppress(OSError):
                    socket.socket.shutdown(each, socket.SHUT_RDWR)

    def close(self) -> None:
        with self._lock:
            for each in self._sockets:
                each.close()


class Passages:
    """Those under way from one network."""

    def __init__(self, guard: "Guard") -> None:
        self._guard = guard
        self._open: set[Passage] = set()

    def start(self, inside: socket.socket, lead: Callable[[Passage], object]) -> None:
        passage = Passage(self._guard, inside)
        self._open.add(passage)
        if not in_thread(self._guard, lambda: self._serve(passage, lead)):
            reset_on_close(inside)
            self._end(passage)

    def abort(self) -> None:
        for passage in list(self._open):
            passage.abort()

    def _serve(self, passage: Passage, lead: Callable[[Passage], object]) -> None:
        try:
            lead(passage)
        except Exception:
            reset_on_close(passage.inside)
            raise
        finally:
            self._end(passage)

    def _end(self, passage: Passage) -> None:
        self._open.discard(passage)
        passage.close()


def in_thread(guard: "Guard", work: Callable[[], object]) -> bool:
    """False if the environment has used its share of threads."""

    def run() -> None:
        try:
            work()
        except OSError:
            pass  # One side went away.
        except Exception as error:
            # Without its text, which may quote a header that holds a secret.
            blank = RuntimeError(type(error).__name__).with_traceback(error.__traceback__)
            log.error("a connection of %s failed", guard.name, exc_info=blank)
        finally:
            guard.slots.release()

    if not guard.slots.acquire(blocking=False):
        guard.recorder.note("Too many connections were open at once, so some were refused.")
        return False
    try:
        threading.Thread(target=run, name="passage", daemon=True).start()
    except RuntimeError:
        guard.slots.release()
        return False
    return True
