"""Short-lived files in a container's /dev, which is in memory and is no part of any layer.

No call here follows a link that was made inside, so none can leave the container.
"""

import errno
import os
import re
import stat
from contextlib import ExitStack, suppress

from hutch.worker.system.linux import write_all


def new_path() -> str:
    return f"/dev/.hutch-{os.urandom(4).hex()}"


def is_own_path(path: str) -> bool:
    return bool(re.fullmatch(r"/dev/\.hutch-[0-9a-f]+", path))


class DevFile:
    def __init__(self, pid: int, path: str, contents: bytes, owner: tuple[int, int]) -> None:
        """`pid` is a process in the container, and `path` is from `new_path`."""
        with ExitStack() as undo:
            folder, name = _place(pid, path, undo)
            self._file = os.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            undo.callback(os.close, self._file)
            os.fchown(self._file, *owner)
            write_all(self._file, contents)
            self.remove = undo.pop_all().close

    def read(self, limit: int) -> bytes:
        return os.pread(self._file, min(limit, os.fstat(self._file).st_size), 0)


class DevPipe:
    """A named pipe that carries one message."""

    def __init__(self, pid: int, owner: tuple[int, int]) -> None:
        self.path = new_path()
        with ExitStack() as undo:
            folder, name = _place(pid, self.path, undo)
            os.mkfifo(name, 0o600, dir_fd=folder)
            pipe = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
            undo.callback(os.close, pipe)
            if not stat.S_ISFIFO(os.fstat(pipe).st_mode):
                raise FileExistsError(self.path)
            self._held = f"/proc/self/fd/{pipe}"
            os.chown(self._held, *owner)
            self.remove = undo.pop_all().close

    def open(self) -> int | None:
        """A descriptor to write to. None while nobody waits to read."""
        try:
            return os.open(self._held, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return None
            raise


def _place(pid: int, path: str, undo: ExitStack) -> tuple[int, str]:
    """The folder and the name in it, which `undo` will remove."""
    folder = os.open(f"/proc/{pid}/root/dev", os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
    undo.callback(os.close, folder)
    undo.callback(_remove, folder, name := os.path.basename(path))
    return folder, name


def _remove(folder: int, name: str) -> None:
    with suppress(OSError):
        os.unlink(name, dir_fd=folder)
