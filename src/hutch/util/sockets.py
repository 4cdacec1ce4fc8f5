"""Unix sockets at paths of any length."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_LONGEST_PATH = 100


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
    """Takes the place of whatever listened there before."""
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    with _short_name(path) as name:
        listener.bind(name)
    listener.listen(socket.SOMAXCONN)
    return listener


@contextmanager
def _short_name(path: Path) -> Iterator[str]:
    if len(os.fsencode(path)) <= _LONGEST_PATH:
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
