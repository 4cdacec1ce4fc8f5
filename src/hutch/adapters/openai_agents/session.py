"""A session's commands and files."""

import io
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, Literal, cast

from agents.sandbox.errors import (
    ExecTimeoutError,
    ExecTransportError,
    SandboxError,
    WorkspaceArchiveReadError,
    WorkspaceArchiveWriteError,
    WorkspaceReadNotFoundError,
)
from agents.sandbox.session import BaseSandboxSession, SandboxSessionState
from agents.sandbox.session.pty_types import PtyExecUpdate
from agents.sandbox.session.workspace_payloads import coerce_write_payload
from agents.sandbox.types import ExecResult, User

import hutch
import hutch.aio
from hutch.adapters._environments import (
    HELD,
    OWN_USER,
    as_agent,
    is_lost,
    raise_if_deleted,
    real_path,
)
from hutch.adapters.openai_agents import archives
from hutch.adapters.openai_agents.masked_reads import MaskedReads
from hutch.adapters.openai_agents.processes import Processes
from hutch.errors import FileNotFound, NotFound

log = logging.getLogger(__name__)


class HutchSessionState(SandboxSessionState):
    type: Literal["hutch"] = "hutch"
    environment: str
    """The id of the session's environment."""
    snapshot_failed: bool = False
    """The environment then holds the only copy of the work, and is not deleted."""


class HutchSession(BaseSandboxSession):
    state: HutchSessionState

    def __init__(self, env: hutch.Environment, state: HutchSessionState, *, preserved: bool):
        self.state = state
        self._env = as_agent(env, "openai-agents")
        self._given = env
        """For snapshots, which must save the work during a pause too."""
        self._processes = Processes(self._env)
        self._started = False
        self._masked = MaskedReads(self._env)
        self._set_start_state_preserved(preserved)

    # Life cycle

    async def _prepare_backend_workspace(self) -> None:
        root = self.state.manifest.root
        with _failing_as(WorkspaceArchiveWriteError, path=Path(root)):
            try:
                await hutch.aio.call(self._env.stat, root)
            except FileNotFound:
                await hutch.aio.call(partial(self._env.make_folder, root, user=OWN_USER))

    async def _after_start(self) -> None:
        self._started = True
        self._set_start_state_preserved(True)

    async def _shutdown_backend(self) -> None:
        self._started = False

    async def running(self) -> bool:
        try:
            await hutch.aio.call(self._env.inspect)
        except NotFound:
            return False
        return self._started

    # Commands

    async def exec(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
    ) -> ExecResult:
        """The inherited method would change the user through `sudo`."""
        argv = self._prepare_exec_command(*command, shell=shell, user=None)
        return await self._exec_internal(*argv, timeout=timeout, user=user)

    async def _exec_internal(
        self, *command: str | Path, timeout: float | None = None, user: str | User | None = None
    ) -> ExecResult:
        argv = [str(word) for word in command]
        options = await self._options(timeout, user)
        with _failing_as(ExecTransportError, command=argv):
            result = await hutch.aio.call(partial(self._env.run, argv, shared=True, **options))
            await hutch.aio.call(raise_if_deleted, self._env, result)
        if result.timed_out:
            raise ExecTimeoutError(command=command, timeout_s=timeout)
        return ExecResult(
            stdout=result.stdout_bytes, stderr=result.stderr_bytes, exit_code=result.exit_code
        )

    def supports_pty(self) -> bool:
        """Without this, the framework ends each of the model's commands after ten seconds."""
        return True

    async def pty_exec_start(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
        tty: bool = False,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        argv = self._prepare_exec_command(*command, shell=shell, user=None)
        options = await self._options(timeout, user)
        with _failing_as(ExecTransportError, command=argv):
            try:
                id = await self._processes.start(argv, options, tty=tty)
                return await self._processes.poll(id, None, yield_time_s, max_output_tokens)
            except HELD as error:
                return _refusal(error, None)

    async def pty_write_stdin(
        self,
        *,
        session_id: int,
        chars: str,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        with _failing_as(ExecTransportError, command=["write_stdin"]):
            try:
                return await self._processes.poll(
                    session_id, chars, yield_time_s, max_output_tokens
                )
            except HELD as error:
                return _refusal(error, session_id if session_id in self._processes else None)

    async def pty_terminate_all(self) -> None:
        await self._processes.end_all()

    async def _options(self, timeout: float | None, user: str | User | None) -> dict[str, Any]:
        return {
            "cwd": self.state.manifest.root,
            "env": await self.state.manifest.environment.resolve(),
            "timeout": timeout,
            "user": _name(user) or None,
        }

    # Files

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        inside = str(await self._validate_path_access(path))
        with _failing_as(WorkspaceArchiveReadError, path=path):
            try:
                read = partial(self._env.read_bytes, inside, user=_name(user))
                contents = await hutch.aio.call(read)
                await hutch.aio.call(self._masked.note_read, inside, contents)
                return io.BytesIO(contents)
            except FileNotFound as error:
                raise WorkspaceReadNotFoundError(path=path, cause=error) from error

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        inside = str(await self._validate_path_access(path, for_write=True))
        stream = coerce_write_payload(path=path, data=data).stream
        with _failing_as(WorkspaceArchiveWriteError, path=path):
            contents = await hutch.aio.call(stream.read)
            self._masked.check_write(contents)
            await hutch.aio.call(partial(self._env.write, inside, contents, user=_name(user)))

    async def _validate_path_access(self, path: Path | str, *, for_write: bool = False) -> Path:
        """The manifest's rules also hold for where links lead."""
        written = self.normalize_path(path, for_write=for_write)
        root = self.state.manifest.root

        def resolve() -> PurePosixPath:
            real = PurePosixPath(real_path(self._env, str(written)))
            real_root = root if real.is_relative_to(root) else real_path(self._env, root)
            return root / real.relative_to(real_root) if real.is_relative_to(real_root) else real

        kind = WorkspaceArchiveWriteError if for_write else WorkspaceArchiveReadError
        with _failing_as(kind, path=written):
            self.normalize_path(str(await hutch.aio.call(resolve)), for_write=for_write)
        return written

    # Snapshots

    async def _persist_snapshot(self) -> None:
        try:
            await super()._persist_snapshot()
        except Exception as error:
            # The runner only logs that its clean-up failed, and goes on to delete the session.
            self.state.snapshot_failed = True
            cause = error.__cause__ or error
            if not is_lost(cause):
                log.warning("%s is kept, since its snapshot failed: %r", self._env.id, cause)
            raise
        self.state.snapshot_failed = False

    async def persist_workspace(self) -> io.IOBase:
        root = self.state.manifest.root
        left_out = self._persist_workspace_skip_relpaths() | self._never_replaced()
        with _failing_as(WorkspaceArchiveReadError, path=Path(root)):
            return await hutch.aio.call(archives.pack, self._given, root, left_out)

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        root = self.state.manifest.root
        stream = coerce_write_payload(path=Path(root), data=data).stream
        await self._prepare_backend_workspace()
        with _failing_as(WorkspaceArchiveWriteError, path=Path(root)):
            await hutch.aio.call(archives.unpack, self._env, root, stream, self._never_replaced())

    async def _remove_workspace_entry_on_resume(self, path: Path) -> None:
        if path.relative_to(self.state.manifest.root) not in self._never_replaced():
            with _failing_as(WorkspaceArchiveWriteError, path=path):
                await hutch.aio.call(self._env.delete_file, str(path))

    async def _can_reuse_restorable_snapshot_workspace(self) -> bool:
        """An environment that still exists is never older than its snapshot."""
        return self._can_reuse_preserved_workspace_on_resume()

    def _should_compute_snapshot_fingerprint_on_persist(self) -> bool:
        return False

    def _never_replaced(self) -> set[Path]:
        """A project's clone belongs to the environment, not to the session."""
        project = cast(hutch.Project, self._env.project)
        return {Path(".git")} if project.has_checkout else set()


def _name(user: str | User | None) -> str:
    return user.name if isinstance(user, User) else user or OWN_USER


def _refusal(error: hutch.Error, running: int | None) -> PtyExecUpdate:
    """As output, which the model reads. An exception would end the run."""
    return PtyExecUpdate(
        process_id=running,
        output=f"Error: {error}".encode(),
        exit_code=1 if running is None else None,
        original_token_count=None,
    )


@contextmanager
def _failing_as(kind: Callable[..., SandboxError], **details: object) -> Iterator[None]:
    try:
        yield
    except (hutch.Error, OSError) as error:
        retryable = False if is_lost(error) else None
        context = {"reason": str(error)}
        failure = kind(context=context, cause=error, retryable=retryable, **details)
        failure.message += f": {error}"  # The framework shows only this, and not the context.
        failure.args = (failure.message,)
        raise failure from error
