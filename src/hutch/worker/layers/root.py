"""File operations that cannot leave a root folder, whatever links and `..` they meet."""

import errno
import os
import posixpath
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, Self

from hutch.core.text import path_text
from hutch.errors import (
    Error,
    FileExists,
    FileNotFound,
    InvalidInput,
    IsAFolder,
    NotAFolder,
    NotFound,
    PermissionDenied,
)
from hutch.worker.system import linux
from hutch.worker.system.disk import remove_tree
from hutch.worker.system.id_maps import CONTAINER_IDS
from hutch.worker.system.linux import descriptor

FOLDER = os.O_RDONLY | os.O_DIRECTORY
SAME_MOUNT = linux.RESOLVE_NO_XDEV | linux.RESOLVE_NO_SYMLINKS


class Root:
    def __init__(self, folder: int, cwd: str = "/", owner: tuple[int, int] = (0, 0)) -> None:
        """Relative paths start at `cwd`. What is made belongs to `owner`."""
        self.fd = folder
        self.cwd = cwd
        self.owner = owner
        self.before_write: Callable[[int], None] | None = None
        """Is given each existing file that is about to be opened for writing."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        os.close(self.fd)

    def at(self, cwd: str, owner: tuple[int, int] = (0, 0)) -> "Root":
        root = Root(os.dup(self.fd), cwd, owner)
        root.before_write = self.before_write
        return root

    def open(self, path: str, flags: int, resolve: int = 0, mode: int = 0) -> int:
        if "\0" in path or not path:
            raise InvalidInput(f"{path!r} is not a path")
        resolve |= linux.RESOLVE_IN_ROOT | linux.RESOLVE_NO_MAGICLINKS
        where = posixpath.join(self.cwd, path)
        opened = linux.openat2(self.fd, where, flags, resolve, mode)
        if flags & os.O_PATH or os.fstat(opened).st_uid < CONTAINER_IDS:
            return opened
        # A file of the machine's. A root worker must not read more of those than a command can.
        os.close(opened)
        with linux.without_capabilities():
            return linux.openat2(self.fd, where, flags, resolve, mode)

    def reader(self, path: str) -> BinaryIO:
        with explained(path):
            return open(self._regular(path, os.O_RDONLY), "rb")

    def write(self, path: str, chunks: Iterable[bytes], mode: int | None = None) -> None:
        """Write through links, as a shell would. With `mode`, replace whatever is there."""
        with explained(path):
            if mode is not None:
                self._clear(path)
            try:
                if self.before_write:
                    with descriptor(self.open(path, os.O_PATH)) as old:
                        self.before_write(old)
                number = self._regular(path, os.O_WRONLY | os.O_TRUNC)
            except FileNotFoundError:
                self.make_folders(posixpath.dirname(path))
                number = self._regular(path, os.O_WRONLY | os.O_CREAT, 0o644)
                os.fchown(number, *self._owner_in(posixpath.dirname(path)))
            with open(number, "wb") as file:
                file.writelines(chunks)
                if mode is not None:
                    os.fchmod(number, mode & 0o777)

    def symlink(self, path: str, target: str) -> None:
        with explained(path):
            self._clear(path)
            self.make_folders(posixpath.dirname(path))
            with self.parent(path) as (folder, name):
                os.symlink(target, name, dir_fd=folder)
                owner = self._owner_in(posixpath.dirname(path))
                os.chown(name, *owner, dir_fd=folder, follow_symlinks=False)

    def remove(self, path: str) -> None:
        with explained(path), self.parent(path) as (folder, name):
            if stat.S_ISDIR(os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode):
                # A mount point is refused here, before anything below it is gone.
                os.close(linux.openat2(folder, name, os.O_PATH, linux.RESOLVE_NO_XDEV))
            remove_tree(f"/proc/self/fd/{folder}/{name}")

    def status(self, path: str, *, follow_links: bool = True) -> os.stat_result:
        with descriptor(self.open(path, os.O_PATH | (0 if follow_links else os.O_NOFOLLOW))) as it:
            return os.fstat(it)

    def is_folder(self, path: str) -> bool:
        with suppress(OSError):
            os.close(self.open(path, os.O_PATH | os.O_DIRECTORY))
            return True
        return False

    def make_folders(self, path: str) -> None:
        missing = []
        while path and not self.is_folder(path):
            missing.append(path)
            path = posixpath.dirname(path)
        for each in reversed(missing):
            if not self.is_folder(each):
                with self.parent(each) as (folder, name):
                    os.mkdir(name, 0o755, dir_fd=folder)
                    owner = self._owner_in(posixpath.dirname(each.rstrip("/")))
                    os.chown(name, *owner, dir_fd=folder, follow_symlinks=False)

    def make_mount_point(self, path: str, mode: int) -> int:
        if stat.S_ISDIR(mode):
            self.make_folders(path)
        else:
            self.write(path, [])
        return self.open(path, os.O_PATH)

    @contextmanager
    def parent(self, path: str) -> Iterator[tuple[int, str]]:
        """The folder that holds `path`, and the name in it."""
        above, name = posixpath.split(path.rstrip("/"))
        if name in ("", ".", "..") or "\0" in name:
            raise InvalidInput(f"{path!r} does not name a file")
        with descriptor(self.open(above or ".", FOLDER)) as folder:
            yield folder, name

    def _owner_in(self, folder: str) -> tuple[int, int]:
        """In a set-group-id folder, a new file keeps the group that the kernel gave it."""
        with descriptor(self.open(folder or ".", os.O_PATH)) as opened:
            return (self.owner[0], -1) if os.fstat(opened).st_mode & stat.S_ISGID else self.owner

    def _clear(self, path: str) -> None:
        with suppress(NotFound):
            self.remove(path)

    def _regular(self, path: str, flags: int, mode: int = 0) -> int:
        # Without O_NONBLOCK, opening a named pipe would wait for ever.
        number = self.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, mode=mode)
        if stat.S_ISREG(kind := os.fstat(number).st_mode):
            return number
        os.close(number)
        raise OSError(errno.EISDIR if stat.S_ISDIR(kind) else errno.ENXIO, "")


@contextmanager
def explained(path: str) -> Iterator[None]:
    """Turn what the kernel says about a path into an error for whoever named it."""
    try:
        yield
    except OSError as error:
        name = path_text(path)
        match error.errno:
            case errno.ENOSPC | errno.EDQUOT:
                raise
            case errno.ENOENT:
                raise FileNotFound(f"there is no file {name} in the environment") from None
            case errno.EROFS | errno.EBUSY | errno.EXDEV:
                raise PermissionDenied(f"{name} is read-only") from None
            case errno.EACCES | errno.EPERM:
                raise PermissionDenied(f"{name}: Permission denied") from None
            case errno.EISDIR:
                raise IsAFolder(f"{name} is a folder") from None
            case errno.ENXIO:
                raise InvalidInput(f"{name} is not a regular file") from None
            case errno.ELOOP | errno.ENAMETOOLONG:
                raise InvalidInput(f"{name}: {error.strerror}") from None
            case errno.EEXIST:
                raise FileExists(f"{name} is not a folder, or is below a file") from None
            case errno.ENOTDIR:
                raise NotAFolder(f"{name} is not a folder, or is below a file") from None
        raise Error(f"{name}: {error.strerror}") from None
