"""SFTP and scp, on an environment's files."""

import errno
import os
import posixpath
import re
import stat
from collections.abc import AsyncIterator, Callable
from typing import Any, NoReturn, TypeVar, cast

import asyncssh
from asyncssh import SFTPAttrs, SFTPName, SSHServerChannel

from hutch.core.editors import SERVER_FOLDER
from hutch.core.streams import Progress
from hutch.core.text import one_line, path_text
from hutch.errors import Error, FileError
from hutch.sdk.login_files import Attributes, LoginFiles, OpenFile, Operation, PathStatus
from hutch.sdk.logins import Host
from hutch.util.futures import in_thread

T = TypeVar("T")

_FLAGS = {
    asyncssh.FXF_APPEND: os.O_APPEND,
    asyncssh.FXF_CREAT: os.O_CREAT,
    asyncssh.FXF_TRUNC: os.O_TRUNC,
    asyncssh.FXF_EXCL: os.O_EXCL,
    asyncssh.FXF_WRITE: os.O_RDWR,
}


class _Handle:
    def __init__(self, file: OpenFile) -> None:
        self.file = file

    def seek(self, offset: int, whence: int) -> int:
        """The library looks for holes with it. There are none."""
        if offset >= (size := self.file.status().size):
            raise OSError(errno.ENXIO, "")
        return size if whence == os.SEEK_HOLE else offset


class SftpServer(asyncssh.SFTPServer):
    """It overrides each method of its base that would use this machine's files."""

    def __init__(
        self,
        channel: SSHServerChannel[bytes],
        host: Host,
        warn: Progress,
        *,
        is_lost: Callable[[], bool],
    ) -> None:
        """`is_lost` says whether the client has gone."""
        super().__init__(channel)
        self._host, self._warn, self._files = host, warn, LoginFiles(host.env, warn)
        self._is_lost = is_lost
        self._start: str | None = None

    def map_path(self, path: bytes) -> NoReturn:
        """The base calls this first for any path, so a method that is added to it does no harm."""
        raise asyncssh.SFTPOpUnsupported("Hutch does not support this request")

    def format_user(self, uid: int | None) -> str:
        return str(uid)

    def format_group(self, gid: int | None) -> str:
        return str(gid)

    async def stat(self, path: bytes) -> SFTPAttrs:
        return _attrs(await self._call(lambda: self._files.status(self._path(path))))

    async def lstat(self, path: bytes) -> SFTPAttrs:
        return _attrs(await self._link_status(path))

    async def readlink(self, path: bytes) -> bytes:
        if (target := (await self._link_status(path)).target) is None:
            raise OSError(errno.EINVAL, "Not a link")
        return target

    async def realpath(self, path: bytes) -> bytes:
        return os.fsencode(await self._call(lambda: self._files.resolve(self._path(path))))

    async def scandir(self, path: bytes) -> AsyncIterator[SFTPName[bytes]]:
        for each in await self._call(lambda: self._files.entries(self._path(path))):
            yield SFTPName(each.name, attrs=_attrs(each))

    async def open(self, path: bytes, pflags: int, attrs: SFTPAttrs) -> _Handle:
        flags = sum(flag for theirs, flag in _FLAGS.items() if pflags & theirs)
        mode = 0o666 if attrs.permissions is None else attrs.permissions
        return _Handle(await self._call(lambda: self._files.open(self._path(path), flags, mode)))

    async def read(self, file_obj: object, offset: int, size: int) -> bytes:
        call = self._call if (file := _file(file_obj)).is_changed else self._transfer
        return await call(lambda: file.read(offset, size))

    async def write(self, file_obj: object, offset: int, data: bytes) -> int:
        await self._transfer(lambda: _file(file_obj).write(offset, data))
        return len(data)

    async def fstat(self, file_obj: object) -> SFTPAttrs:
        return _attrs(await self._call(_file(file_obj).status))

    def fsetstat(self, file_obj: object, attrs: SFTPAttrs) -> None:
        _file(file_obj).set_attributes(_attributes(attrs))

    async def fsync(self, file_obj: object) -> None:
        await self._call(_file(file_obj).save)

    async def close(self, file_obj: object) -> None:
        """Half an upload must not replace a file. The library closes what a lost client left."""
        file, is_lost = _file(file_obj), self._is_lost()
        if is_lost and file.is_changed:
            self._warn(f"{path_text(file.path)} was not saved, since its upload was cut short")
        await self._call(lambda: file.close(save=not is_lost))

    def exit(self) -> None:
        self.channel.exit(0)  # Without a status, scp fails.

    async def setstat(self, path: bytes, attrs: SFTPAttrs) -> None:
        await self._change("setattr", path, attrs=attrs)

    async def lsetstat(self, path: bytes, attrs: SFTPAttrs) -> None:
        await self._change("lsetattr", path, attrs=attrs)

    async def mkdir(self, path: bytes, attrs: SFTPAttrs) -> None:
        await self._change("mkdir", path, attrs=attrs)

    async def rmdir(self, path: bytes) -> None:
        await self._change("rmdir", path)

    async def remove(self, path: bytes) -> None:
        await self._change("unlink", path)

    async def rename(self, oldpath: bytes, newpath: bytes) -> None:
        await self._change("rename", newpath, oldpath)

    async def posix_rename(self, oldpath: bytes, newpath: bytes) -> None:
        await self._change("replace", newpath, oldpath)

    async def link(self, oldpath: bytes, newpath: bytes) -> None:
        await self._change("link", newpath, oldpath)

    async def symlink(self, oldpath: bytes, newpath: bytes) -> None:
        # OpenSSH has the two the other way round. The library allows for that only with these.
        if not re.search("OpenSSH|paramiko", self.channel.get_extra_info("client_version")):
            oldpath, newpath = newpath, oldpath
        await self._change("symlink", newpath, oldpath)

    def fstatvfs(self, file_obj: object) -> NoReturn:
        self.map_path(b"")

    async def _link_status(self, path: bytes) -> PathStatus:
        return await self._call(lambda: self._files.status(self._path(path), follow_links=False))

    async def _change(
        self, operation: Operation, path: bytes, source: bytes = b"", attrs: SFTPAttrs | None = None
    ) -> None:
        def change() -> None:
            other = self._path(source) if source and operation != "symlink" else os.fsdecode(source)
            self._files.change(
                operation, self._path(path), other, _attributes(attrs or SFTPAttrs())
            )

        await self._call(change)

    def _path(self, given: bytes) -> str:
        """Paths start where commands do. Editors expect the home there, for their own folder."""
        start = self._start = self._start or self._host.env.inspect().config.start_folder
        path = re.sub(r"/(\./)+", "/", posixpath.join(start, os.fsdecode(given)))
        below = path.removeprefix(f"{start}/")
        if re.match(rf"(~|{SERVER_FOLDER})(/|$)", below):
            return posixpath.join(self._files.resolve("~"), below.removeprefix("~").lstrip("/"))
        return path

    async def _call(self, function: Callable[[], T]) -> T:
        await self._transfer(self._host.environment)
        return await self._transfer(function)

    async def _transfer(self, function: Callable[[], T]) -> T:
        """As `_call`, without a question to the worker for each piece of a file."""
        try:
            return await in_thread(function)
        except Error as error:
            number = error.errno if isinstance(error, FileError) else errno.EIO
            if number in (errno.EIO, errno.EACCES):  # OpenSSH shows only the status of a failure.
                self._warn(str(error))
            raise OSError(number, one_line(error.message)) from None


def _file(handle: Any) -> OpenFile:
    return cast(_Handle, handle).file


def _attrs(status: PathStatus) -> SFTPAttrs:
    kinds = {
        stat.S_IFREG: asyncssh.FILEXFER_TYPE_REGULAR,
        stat.S_IFDIR: asyncssh.FILEXFER_TYPE_DIRECTORY,
        stat.S_IFLNK: asyncssh.FILEXFER_TYPE_SYMLINK,
    }
    # The protocol has 32 bits for a time.
    accessed, modified = (
        min(max(0, int(t)), 2**32 - 1) for t in (status.accessed, status.modified)
    )
    return SFTPAttrs(
        type=kinds.get(stat.S_IFMT(status.mode), asyncssh.FILEXFER_TYPE_SPECIAL),
        size=status.size,
        uid=status.uid,
        gid=status.gid,
        permissions=status.mode,
        atime=accessed,
        mtime=modified,
        nlink=status.links,
    )


def _attributes(attrs: SFTPAttrs) -> Attributes:
    return Attributes(
        size=attrs.size,
        mode=attrs.permissions,
        uid=attrs.uid,
        gid=attrs.gid,
        accessed=attrs.atime,
        modified=attrs.mtime,
    )
