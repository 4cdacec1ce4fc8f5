"""Inspect's `SandboxEnvironment`, over one environment for each sample."""

import errno
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, overload

import anyio
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)

import hutch.aio
from hutch.adapters._docker import CANNOT_RUN, ENTRYPOINT_SECONDS, run_entrypoint
from hutch.adapters._environments import HELD, OWN_USER, as_agent, is_lost, raise_if_deleted
from hutch.adapters.inspect_ai.config import CONFIG_FILES, Plan, plan_for
from hutch.adapters.inspect_ai.samples import Samples
from hutch.errors import (
    ConfigError,
    Error,
    FileError,
    InvalidInput,
    SetupFailed,
    TooLarge,
    Unavailable,
)

logger = logging.getLogger(__name__)

_samples = Samples()


@sandboxenv(name="hutch")
class HutchSandboxEnvironment(SandboxEnvironment):
    def __init__(self, environment: hutch.aio.Environment) -> None:
        super().__init__()
        self.environment = environment
        """The sample's environment, for its record and for forks."""
        self._as_agent = as_agent(environment, "inspect-ai")

    @classmethod
    def config_files(cls) -> list[str]:
        return list(CONFIG_FILES)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        plan = plan_for(config, metadata)
        env = await _samples.create(task_name, plan.config)
        sandbox = cls(env)
        try:
            await _start(sandbox._as_agent, plan)
        except BaseException:
            with anyio.CancelScope(shield=True):
                await _samples.delete(env)
            raise
        return {"default": sandbox}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for each in environments.values():
            await _samples.delete(each.as_type(cls).environment)

    @classmethod
    async def task_cleanup(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool
    ) -> None:
        if not cleanup:
            logger.warning(
                "The hutch sandbox keeps environments only until this process ends, "
                "even with --no-sandbox-cleanup."
            )
        await _samples.end_task()

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        with _as_inspect_errors(cwd, user):
            try:
                result = await self._as_agent.run(
                    cmd,
                    input=input,
                    cwd=cwd,
                    env=env,
                    user=user or None,
                    timeout=timeout,
                    max_output=SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE,
                )
            except (FileError, InvalidInput) as error:
                return ExecResult(False, CANNOT_RUN, "", f"{error}\n")
            if result.step.ended_by:
                await hutch.aio.call(raise_if_deleted, self.environment.blocking, result)
        if result.timed_out:
            raise SandboxTimeoutError(
                f"Command timed out after {timeout} seconds" if timeout else "Command timed out",
                result.stdout + result.stderr or None,
                reason="command",
            )
        if result.truncated:
            raise OutputLimitExceededError(
                SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR, result.stdout + result.stderr
            )
        if result.exit_code == CANNOT_RUN and result.stderr == f"{cmd[0]}: Permission denied\n":
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), cmd[0])
        return ExecResult(result.exit_code == 0, result.exit_code, result.stdout, result.stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        with _as_inspect_errors(file, user):
            await self._as_agent.write(file, contents, user=user or OWN_USER)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        with _as_inspect_errors(file, user):
            contents = await self.environment.read_bytes(
                file, user=user or OWN_USER, limit=SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
            )
        return contents.decode() if text else contents

    def default_polling_interval(self) -> float:
        return 0.2


async def _start(env: hutch.aio.Environment, plan: Plan) -> None:
    """Do what starting the task's container would."""
    if plan.command is not None:
        try:
            result = await env.run(
                plan.command,
                use_entrypoint=plan.use_entrypoint,
                patience=ENTRYPOINT_SECONDS,
                shared=False,
            )
        except InvalidInput:
            if plan.command:
                raise
            return  # The image has no command of its own either.
        if result.exit_code > 0:
            raise SetupFailed(
                f"the service's command exited with {result.exit_code}:\n"
                f"{result.stdout}{result.stderr}"
            )
    elif plan.use_entrypoint:
        await run_entrypoint(env)


@contextmanager
def _as_inspect_errors(path: str | None, user: str | None) -> Iterator[None]:
    try:
        yield
    except TooLarge as error:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR
        raise OutputLimitExceededError(limit, None) from error
    except FileError as error:
        reason = os.strerror(error.errno) + (f": {error}" if error.hint else "")
        raise OSError(error.errno, reason, path) from error
    except HELD as error:
        # Inspect shows this kind to the model, and goes on with the sample.
        raise PermissionError(errno.EACCES, str(error)) from error
    except Error as error:
        if is_lost(error) or isinstance(error, Unavailable):
            raise SandboxUnavailableError(str(error)) from error
        if user and isinstance(error, ConfigError):
            raise SandboxUserUnsupportedError(str(error)) from error
        raise
