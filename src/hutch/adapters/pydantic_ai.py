"""An environment as the workspace of a Pydantic AI agent."""

import errno
import math
import posixpath
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from anyio import to_thread

import hutch
import hutch.aio
from hutch import errors
from hutch.adapters._environments import (
    HELD,
    OWN_USER,
    Place,
    as_agent,
    blocking,
    find,
    is_lost,
    raise_if_deleted,
    real_path,
)
from hutch.adapters._extras import needs_extra

with needs_extra("pydantic_ai"):
    from pydantic_ai import RunContext
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.workspaces import (
        CommandResult,
        FileEntry,
        WorkspaceCommand,
        WorkspaceError,
        WorkspaceOutputLimitError,
        WorkspaceRef,
        WorkspaceTimeoutError,
        WorkspaceUnavailableError,
    )

__all__ = ["HutchWorkspace", "HutchWorkspaceBackend"]

PROVIDER = "hutch"
MAX_OUTPUT = 10 << 20
EXCERPT = 64 << 10
"""How many characters of each stream the error for too much output carries."""

_COPY = 'cp -RPp -- "$1" "$3" && mv -f -- "$3" "$2" || { rm -rf -- "$3"; exit 1; }'

T = TypeVar("T")


class HutchWorkspaceBackend:
    """Works in an environment, or in one that it makes in a project at first use.

    `options` are those of `Project.create`. With `ref`, it attaches to an earlier environment.
    It never deletes one.
    """

    def __init__(
        self,
        place: Place,
        /,
        *,
        ref: WorkspaceRef | None = None,
        max_output: int = MAX_OUTPUT,
        **options: Any,
    ) -> None:
        self._place = blocking(place)
        if isinstance(self._place, hutch.Environment):
            if options:
                raise TypeError(f"{', '.join(options)}: these options need a project")
            ref = ref or WorkspaceRef(provider=PROVIDER, id=self._place.id)
        if ref and ref.provider != PROVIDER:
            raise ValueError(f"this is a workspace of {ref.provider!r}, not of Hutch")
        self._ref = ref
        self._max_output = max_output
        self._options = options
        self._lock = threading.Lock()
        self._env: hutch.Environment | None = None

    @property
    def ref(self) -> WorkspaceRef | None:
        """Its `id` is the environment's. None until the environment is made."""
        return self._ref

    async def working_dir(self) -> str:
        return await self._call(_working_dir)

    async def run(
        self,
        command: WorkspaceCommand,
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        return await self.run_in_directory(command, cwd=None, shell=shell, env=env, timeout=timeout)

    async def run_in_directory(
        self,
        command: WorkspaceCommand,
        *,
        cwd: str | None,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        if isinstance(command, str) != shell:
            raise TypeError("a command as text needs `shell=True`, and a list `shell=False`")
        if timeout is not None and not (
            isinstance(timeout, int | float) and 0 < timeout < math.inf
        ):
            raise ValueError(f"a timeout is a positive number of seconds, not {timeout!r}")

        def run(inside: hutch.Environment) -> hutch.Result:
            try:
                result = inside.run(
                    ":" if command == "" else command,
                    cwd=cwd,
                    env=env,
                    timeout=timeout,
                    shared=True,
                    max_output=self._max_output,
                )
            except errors.InvalidInput as error:
                raise ValueError(str(error)) from error
            raise_if_deleted(inside, result)
            return result

        result = await self._call(run)
        if result.timed_out:
            raise WorkspaceTimeoutError(
                f"the command timed out after {timeout} seconds",
                stdout=result.stdout,
                stderr=result.stderr,
            )
        if result.truncated:
            excerpt = min(EXCERPT, self._max_output // 2)
            raise WorkspaceOutputLimitError(
                f"the command printed more than {self._max_output:,} bytes; "
                "redirect its output to a file, and read a part of that",
                limit=self._max_output,
                stdout=result.stdout[:excerpt],
                stderr=result.stderr[:excerpt],
            )
        return CommandResult(exit_code=result.exit_code, stdout=result.stdout, stderr=result.stderr)

    async def read_bytes(self, path: str) -> bytes:
        return await self._on_file(path, lambda env: env.read_bytes(path, user=OWN_USER))

    async def write_bytes(self, path: str, data: bytes) -> None:
        await self._on_file(path, lambda env: env.write(path, data, user=OWN_USER))

    async def stat(self, path: str) -> FileEntry:
        return await self._on_file(path, lambda env: _stat(env, path))

    async def exists(self, path: str) -> bool:
        try:
            await self.stat(path)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.EINVAL):
                raise
            return False
        return True

    async def list_dir(self, path: str) -> Sequence[FileEntry]:
        return await self._on_file(path, lambda env: _list(env, path))

    async def make_dir(self, path: str) -> None:
        await self._on_file(path, lambda env: env.make_folder(path, user=OWN_USER))

    async def remove(self, path: str) -> None:
        def remove(env: hutch.Environment) -> None:
            folder, name = posixpath.split(posixpath.normpath(path))
            entry = posixpath.join(real_path(env, folder), name)
            if posixpath.commonpath([entry, _working_dir(env)]) == entry:
                raise ValueError("cannot remove the working directory or a folder above it")
            env.delete_file(path, user=OWN_USER)

        await self._on_file(path, remove)

    async def realpath(self, path: str) -> str:
        return await self._on_file(path, lambda env: real_path(env, path))

    # The framework's own move and copy would drop modes, and follow links.

    async def move(self, src: str, dst: str) -> None:
        await self._transfer(["mv", "-f", "--", src, dst], dst)

    async def copy(self, src: str, dst: str) -> None:
        beside = posixpath.join(posixpath.dirname(dst), f".copy-{uuid.uuid4().hex}")
        await self._transfer(["sh", "-c", _COPY, "sh", src, dst, beside], dst)

    async def _transfer(self, command: list[str], dst: str) -> None:
        if not await self.exists(posixpath.dirname(dst)):
            await self.make_dir(posixpath.dirname(dst))
        result = await self.run(command, env={"LC_ALL": "C"})
        if result.exit_code:
            denied = "Permission denied" in result.stderr
            raise OSError(errno.EACCES if denied else errno.EIO, result.stderr.strip())

    async def _on_file(self, path: str, operation: Callable[[hutch.Environment], T]) -> T:
        def translated(env: hutch.Environment) -> T:
            try:
                return operation(env)
            except (errors.FileError, errors.InvalidInput) as error:
                code = error.errno if isinstance(error, errors.FileError) else errno.EINVAL
                raise OSError(code, str(error), path) from error

        return await self._call(translated)

    async def _call(self, operation: Callable[[hutch.Environment], T]) -> T:
        if not self._ref:
            # Outside `aio.call`, so that an environment that is made keeps its ref on cancellation.
            await to_thread.run_sync(self._environment)
        try:
            return await hutch.aio.call(lambda: operation(self._environment()))
        except HELD as error:
            raise WorkspaceError(str(error)) from error
        except hutch.Error as error:
            if is_lost(error):
                raise WorkspaceUnavailableError(error.message) from error
            raise

    def _environment(self) -> hutch.Environment:
        with self._lock:
            if self._env:
                return self._env
            if self._ref:
                env = find(self._place, self._ref.id)
            else:
                assert isinstance(self._place, hutch.Project)
                env = self._place.create(**self._options)
                self._ref = WorkspaceRef(provider=PROVIDER, id=env.id)
            self._env = as_agent(env, "pydantic-ai")
            return self._env


class HutchWorkspace(AbstractCapability[Any]):
    """Gives each run a `HutchWorkspaceBackend` with these arguments.

    With a project, each conversation gets an environment, and returns to it in later runs.
    """

    def __init__(self, place: Place, /, **options: Any) -> None:
        self._backend = partial(HutchWorkspaceBackend, place, **options)
        self._only = self._backend().ref

    @classmethod
    def get_serialization_name(cls) -> None:
        """An agent's spec file cannot hold a project."""

    def get_workspace(
        self, ctx: RunContext[Any], *, ref: WorkspaceRef | None
    ) -> HutchWorkspaceBackend | None:
        if ref and (ref.provider != PROVIDER or self._only not in (None, ref)):
            return None
        return self._backend(ref=ref or self._only)


def _working_dir(env: hutch.Environment) -> str:
    return real_path(env, env.inspect().config.start_folder)


def _entry(path: str, kind: str, size: int) -> FileEntry:
    return FileEntry(
        name=posixpath.basename(path),
        path=path,
        is_dir=kind == "folder",
        size=size if kind == "file" else None,
    )


def _stat(env: hutch.Environment, path: str) -> FileEntry:
    info = env.stat(path, user=OWN_USER)
    return _entry(path, info.kind, info.size)


def _list(env: hutch.Environment, path: str) -> list[FileEntry]:
    entries = []
    for each in env.list_files(path, user=OWN_USER):
        entry = _entry(posixpath.join(path, each.name), each.kind, each.size)
        if each.kind == "link":
            # A link that leads nowhere is listed as itself.
            with suppress(errors.FileError, errors.InvalidInput):
                entry = _stat(env, entry.path)
        entries.append(entry)
    return entries
