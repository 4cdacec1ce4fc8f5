"""The file calls of a login, with the rules of POSIX for the environment's user.

The worker makes the calls with its own credentials, so it checks the mode bits itself.
"""

import errno
import os
import posixpath
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from hutch.core.records import Step, StepKind
from hutch.core.text import path_text, valid_text
from hutch.errors import FileExists, PermissionDenied
from hutch.wire.frames import CHUNK
from hutch.wire.messages.logins import Attributes, ChangePath, PathStatus, SavePath
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.file_steps import require_stored
from hutch.worker.environments.logins import require_person
from hutch.worker.environments.read_only import writable_path
from hutch.worker.environments.transaction import (
    Mode,
    Transaction,
    begin,
    beside_commands,
    read_files,
)
from hutch.worker.layers.permissions import Credentials, require_access
from hutch.worker.layers.root import Root, explained
from hutch.worker.sandbox.oci.copy_up import make_renamable
from hutch.worker.system.linux import descriptor

_UMASK = 0o022
_SETTABLE = 0o1777
"""Not the setuid and setgid bits, which no file in `mounts` may get."""
_NO_SET_ID = "SFTP cannot set a setuid or setgid bit"
_VERBS = {"replace": "rename", "setattr": "set attributes of", "lsetattr": "set attributes of"}


class UserFiles:
    """A mounted file system, as the environment's user can reach it."""

    def __init__(self, env: Environment, root: Root) -> None:
        self.root, self._env = root, env
        user = env.resources.user(env.metadata, env.state)
        self.home, self.user = user.home, Credentials(user.uid, user.gid, user.groups)
        self._top = os.readlink(f"/proc/self/fd/{root.fd}").rstrip("/")

    def require(self, path: str, access: int, *, follow_links: bool = True) -> None:
        require_stored(self._env, path, but_top=not access)
        require_access(self.root, path, self.user, access, follow_links=follow_links)

    def resolve(self, path: str, *, follow_links: bool = True) -> str:
        """The absolute path without links. Its last part need not exist."""
        above, name = posixpath.split(path.rstrip("/"))
        if follow_links or name in ("", ".", ".."):
            with suppress(FileNotFoundError):
                return self._path_of(path)
        return posixpath.join(self._path_of(above or "."), name)

    def writable(self, path: str) -> str:
        """The file that writing to `path` reaches. Raises unless the user may do that."""
        self.require(path, os.W_OK)
        resolved = self.resolve(path)
        with suppress(FileNotFoundError):
            mode = self.root.status(resolved, follow_links=False).st_mode
            if stat.S_ISLNK(mode):  # It leads to a file that does not exist yet.
                target = os.fsdecode(self.status(resolved, follow_links=False).target or b"")
                return self.writable(posixpath.join(posixpath.dirname(resolved), target))
            if not stat.S_ISREG(mode):
                raise OSError(errno.EISDIR if stat.S_ISDIR(mode) else errno.ENXIO, "")
        require_stored(self._env, resolved)
        return writable_path(self._env.metadata.config, resolved)

    def status(self, path: str, *, follow_links: bool) -> PathStatus:
        flags = os.O_PATH | (0 if follow_links else os.O_NOFOLLOW)
        with descriptor(self.root.open(path, flags)) as file:
            status = os.fstat(file)
            return PathStatus(
                os.fsencode(posixpath.basename(path)),
                status.st_mode,
                status.st_size,
                status.st_uid,
                status.st_gid,
                status.st_atime,
                status.st_mtime,
                status.st_nlink,
                os.readlink(b"", dir_fd=file) if stat.S_ISLNK(status.st_mode) else None,
            )

    def exists(self, path: str) -> bool:
        with suppress(FileNotFoundError):
            return bool(self.root.status(path, follow_links=False))
        return False

    def _path_of(self, path: str) -> str:
        # Once a mount is closed, the kernel gives paths from its own top.
        with descriptor(self.root.open(path, os.O_PATH)) as file:
            return os.readlink(f"/proc/self/fd/{file}").removeprefix(self._top) or "/"


@contextmanager
def reading(env: Environment, path: str) -> Iterator[UserFiles]:
    with read_files(env) as root, explained(path):
        yield UserFiles(env, root)


def save(env: Environment, request: SavePath, contents: IO[bytes], size: int) -> Step:
    with _changing(env, request, StepKind.WRITE, f"write {request.path}") as (step, files):
        path = files.writable(request.path)
        step.files.require_room(path, size)
        files.separate(path, False)
        files.note(path)
        is_new = not files.exists(path)
        if not is_new:
            files.join_links(path)
        flags = os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK | (os.O_TRUNC * request.truncate)
        mode = request.new_mode & 0o777 & ~_UMASK if is_new else 0
        number = files.root.open(path, flags | (os.O_CREAT | os.O_EXCL) * is_new, mode=mode)
        with open(number, "wb") as file:
            if is_new:
                files.own(path)
            for offset, left in request.pieces:
                file.seek(*((0, os.SEEK_END) if offset is None else (offset,)))
                while left > 0 and (chunk := contents.read(min(left, CHUNK))):
                    left -= file.write(chunk)
        files.set_attributes(path, request.attributes)
        if _asks_for_set_id(request.attributes):
            step.pending.notes.append(f"{path_text(path)} was saved, but {_NO_SET_ID}.")
        return _commit(step)


def change(env: Environment, request: ChangePath) -> Step:
    operation, source = request.operation, request.source
    kind = StepKind.DELETE if operation in ("rmdir", "unlink") else StepKind.COPY
    text = " ".join(filter(None, (_VERBS.get(operation, operation), source, request.path)))
    with _changing(env, request, kind, text) as (step, files):
        if operation in ("setattr", "lsetattr"):
            if _asks_for_set_id(request.attributes):
                raise PermissionDenied(f"{path_text(request.path)} was not changed: {_NO_SET_ID}")
            files.require(request.path, os.F_OK, follow_links=operation == "setattr")
            path = files.resolve(request.path, follow_links=operation == "setattr")
            files.set_attributes(writable_path(env.metadata.config, path), request.attributes)
            return _commit(step)
        path = files.entry(request.path)
        if kind != StepKind.DELETE and operation != "replace" and files.exists(path):
            raise FileExists(f"{path_text(request.path)} exists already")
        files.separate(path, True)
        with files.root.parent(path) as (folder, name):
            if operation == "mkdir":
                mode = 0o777 if request.attributes.mode is None else request.attributes.mode
                os.mkdir(name, mode & _SETTABLE & ~_UMASK, dir_fd=folder)
                files.own(path)
            elif operation == "symlink":
                os.symlink(source, name, dir_fd=folder)
                files.own(path)
            elif kind == StepKind.DELETE:
                (os.rmdir if operation == "rmdir" else os.unlink)(name, dir_fd=folder)
            elif operation == "link":
                files.link(source, folder, name)
            else:
                files.move(source, folder, name)
        files.note(path, is_tree=True)
        return _commit(step)


class _ChangingFiles(UserFiles):
    """Paths are resolved ones, unless they are called `source` or `given`."""

    def __init__(self, env: Environment, step: Transaction) -> None:
        super().__init__(env, step.files)
        assert env.resources.sandbox
        self._joiner = env.resources.sandbox.overlay.joiner
        self.note = env.resources.sandbox.login_writes.add
        self.separate = env.resources.sandbox.separate_from_others

    def entry(self, given: str) -> str:
        """Raises unless the user may make, replace or remove that name."""
        self.require(given, os.F_OK, follow_links=False)
        path = writable_path(self._env.metadata.config, self.resolve(given, follow_links=False))
        require_stored(self._env, path)
        self.require(parent := posixpath.dirname(path), os.W_OK)
        if (folder := self.root.status(parent)).st_mode & stat.S_ISVTX and self.exists(path):
            self._require_owner(folder, self.root.status(path, follow_links=False))
        return path

    def own(self, path: str) -> None:
        with self.root.parent(path) as (folder, name):
            group = -1 if os.fstat(folder).st_mode & stat.S_ISGID else self.user.gid
            os.chown(name, self.user.uid, group, dir_fd=folder, follow_symlinks=False)

    def join_links(self, path: str, *, gets_name: bool = False) -> None:
        with descriptor(self.root.open(path, os.O_PATH | os.O_NOFOLLOW)) as file:
            if self._joiner:
                self._joiner.join(file)
                if gets_name:
                    self._joiner.prepare_link(file)

    def link(self, source: str, folder: int, name: str) -> None:
        self.require(source, os.W_OK, follow_links=False)
        path = writable_path(self._env.metadata.config, self.resolve(source, follow_links=False))
        self.separate(path, False)
        self.note(path)
        self.join_links(path, gets_name=True)
        with self.root.parent(path) as (old_folder, old_name):
            os.link(old_name, name, src_dir_fd=old_folder, dst_dir_fd=folder, follow_symlinks=False)

    def move(self, source: str, folder: int, name: str) -> None:
        def lower_path(outside: str) -> str | None:
            inside = outside.removeprefix(self._top).lstrip("/")
            return inside if self._joiner and self._joiner.is_in_lower_layer(inside) else None

        self.separate(path := self.entry(source), True)
        self.join_links(path)
        self.note(path, is_tree=True)
        make_renamable(self.root, path, lower_path, self._joiner)
        with self.root.parent(path) as (old_folder, old_name):
            os.rename(old_name, name, src_dir_fd=old_folder, dst_dir_fd=folder)

    def set_attributes(self, path: str, wanted: Attributes) -> None:
        if wanted == Attributes():
            return
        self.separate(path, False)
        self.note(path)
        self.join_links(path)
        if wanted.size is not None:
            flags = os.O_WRONLY | os.O_NONBLOCK
            with descriptor(self.root.open(self.writable(path), flags)) as file:
                os.ftruncate(file, wanted.size)
        with descriptor(self.root.open(path, os.O_PATH | os.O_NOFOLLOW)) as file:
            old, itself = os.fstat(file), f"/proc/self/fd/{file}"
            if wanted != Attributes(size=wanted.size):
                self._require_owner(old)
            uid = old.st_uid if wanted.uid is None else wanted.uid
            gid = old.st_gid if wanted.gid is None else wanted.gid
            if (uid, gid) != (old.st_uid, old.st_gid):
                is_own = uid == self.user.uid and gid in (self.user.gid, *self.user.groups)
                if self.user.uid and not is_own:
                    raise OSError(errno.EPERM, "")
                os.chown(itself, uid, gid)
            if wanted.mode is not None and not stat.S_ISLNK(old.st_mode):
                os.chmod(itself, wanted.mode & _SETTABLE)
            if wanted.accessed is not None and wanted.modified is not None:
                os.utime(itself, (wanted.accessed, wanted.modified))

    def _require_owner(self, *any_of: os.stat_result) -> None:
        if self.user.uid not in (0, *(each.st_uid for each in any_of)):
            raise OSError(errno.EPERM, "")


@contextmanager
def _changing(
    env: Environment, request: SavePath | ChangePath, kind: StepKind, text: str
) -> Iterator[tuple[Transaction, _ChangingFiles]]:
    require_person(request.caller)
    path = request.path
    with beside_commands(env), begin(env, Mode.SHARED_FILES, request, kind, text) as step:
        step.pending.is_login, env.live.logged_in = True, request.caller
        step.details["path"] = valid_text(writable_path(env.metadata.config, path))
        files = _ChangingFiles(env, step)
        with explained(path):
            yield step, files


def _asks_for_set_id(wanted: Attributes) -> bool:
    return bool((wanted.mode or 0) & (stat.S_ISUID | stat.S_ISGID))


def _commit(step: Transaction) -> Step:
    """Raises if it was undone: the caller reads no notes, and would take the file for saved."""
    record = step.commit()
    if step.pending.undone:
        raise PermissionDenied(f"changes to read-only paths were undone: {step.pending.undone}")
    return record
