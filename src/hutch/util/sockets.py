"""Unix sockets at paths of any length, ports on loopback, and a threaded server for either."""

import os
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hutch.errors import Unavailable
from hutch.util.threads import start_thread

_MAX_PATH_BYTES = 100


def connect_to(path: Path) -> socket.socket | None:
    """None if nothing listens there."""
    stream = socket.socket(socket.AF_UNIX)
    try:
        with _short_name(path) as name:
            stream.connect(name)
    except OSError as error:
        stream.close()
        if isinstance(error, FileNotFoundError | ConnectionRefusedError):
            return None
        raise
    return stream


def listen_at(path: Path) -> socket.socket:
    """Replaces any socket that is already at `path`."""
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    with _short_name(path) as name:
        listener.bind(name)
    listener.listen(socket.SOMAXCONN)
    return listener


def listen_on_loopback(port: int) -> socket.socket:
    """For a port that the user chose. 0 is a free one."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise Unavailable(
            f"cannot listen on port {port}: {os.strerror(error.errno or 0)}",
            hint="Give another port, or 0 for a free one.",
        ) from None
    # Connections inherit this. Without it, each reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Acceptor:
    """Accepts connections until it is closed, and calls `serve` for each in a new thread."""

    def __init__(self, listener: socket.socket, serve: Callable[[socket.socket], object]) -> None:
        self.address = listener.getsockname()
        self._listener = listener
        self._serve = serve
        self._closed = False
        start_thread(self._accept)

    def close(self) -> None:
        self._closed = True
        with suppress(OSError):  # Linux wakes `accept` on a shutdown, macOS on a close.
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        while not self._closed:
            try:
                start_thread(self._serve, self._listener.accept()[0])
            except OSError:  # Closed, or out of descriptors for now.
                time.sleep(0.05)


@contextmanager
def _short_name(path: Path) -> Iterator[str]:
    if len(os.fsencode(path)) <= _MAX_PATH_BYTES:
        yield str(path)
    elif sys.platform == "linux":
        folder = os.open(path.parent, os.O_PATH)
        try:
            yield f"/proc/self/fd/{folder}/{path.name}"
        finally:
            os.close(folder)
    else:
        import tempfile

        with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
            os.symlink(path.parent, f"{scratch}/to")
            yield f"{scratch}/to/{path.name}"
