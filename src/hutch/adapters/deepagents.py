"""An environment as the sandbox of a LangChain deep agent."""

from copy import copy
from typing import Self

import hutch
import hutch.aio
from hutch import errors
from hutch.adapters._environments import HELD, OWN_USER, as_agent, blocking, raise_if_deleted
from hutch.adapters._extras import needs_extra

with needs_extra("deepagents"):
    from deepagents.backends.protocol import (
        DeleteResult,
        ExecuteResponse,
        FileDownloadResponse,
        FileUploadResponse,
        LsResult,
    )
    from deepagents.backends.sandbox import BaseSandbox

__all__ = ["HutchSandbox"]

_REFUSALS = (errors.InvalidInput, *HELD)
_FILE_ERRORS: dict[type[hutch.Error], str] = {
    errors.FileNotFound: "file_not_found",
    errors.IsAFolder: "is_directory",
    errors.NotAFolder: "invalid_path",
    errors.PermissionDenied: "permission_denied",
}


class HutchSandbox(BaseSandbox):
    """Works in an environment, which must have `python3` for the framework's file tools.

    `timeout` is for commands that name none, and 0 means no limit. Of each output stream,
    `max_output` bytes are kept.
    """

    def __init__(
        self,
        env: hutch.Environment | hutch.aio.Environment,
        /,
        *,
        timeout: int = 120,
        max_output: int = 10 << 20,
    ) -> None:
        given = blocking(env)
        if not isinstance(given, hutch.Environment):
            raise errors.InvalidInput(
                "a sandbox needs an environment, not a project",
                hint="Make one with `project.create()`.",
            )
        self._env = as_agent(given, "deepagents")
        self._timeout = timeout
        self._max_output = max_output
        self._raises_refusals = False

    @property
    def id(self) -> str:
        return self._env.id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        timeout = self._timeout if timeout is None else timeout
        try:
            result = self._env.run(
                command, timeout=timeout or None, shared=True, max_output=self._max_output
            )
        except _REFUSALS as error:
            if self._raises_refusals:
                raise
            return ExecuteResponse(output=f"Error: {error}", exit_code=1)
        raise_if_deleted(self._env, result)
        output = result.stdout
        notice = f"Error: the command timed out after {timeout} seconds." * result.timed_out
        for more in filter(None, (result.stderr, notice)):
            output += f"\n{more}" if output and not output.endswith("\n") else more
        return ExecuteResponse(output, result.exit_code, result.truncated)

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Unlike the inherited method, it ends the command when the task is cancelled."""
        return await hutch.aio.call(lambda: self.execute(command, timeout=timeout))

    def ls(self, path: str) -> LsResult:
        try:
            return BaseSandbox.ls(self._raising(), path)
        except _REFUSALS as error:
            return LsResult(error=str(error))

    async def als(self, path: str) -> LsResult:
        return await hutch.aio.call(self.ls, path)

    def delete(self, file_path: str) -> DeleteResult:
        try:
            return BaseSandbox.delete(self._raising(), file_path)
        except _REFUSALS as error:
            return DeleteResult(error=f"Error: {error}")

    def _raising(self) -> Self:
        """For the methods that would take a refused command to mean that there are no files."""
        twin = copy(self)
        twin._raises_refusals = True
        return twin

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, contents) for path, contents in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _upload(self, path: str, contents: bytes) -> FileUploadResponse:
        if not path.startswith("/"):
            return FileUploadResponse(path, error="invalid_path")
        try:
            self._env.write(path, contents, user=OWN_USER)
        except hutch.Error as error:
            return FileUploadResponse(path, error=_code(error))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        if not path.startswith("/"):
            return FileDownloadResponse(path, error="invalid_path")
        try:
            return FileDownloadResponse(path, self._env.read_bytes(path, user=OWN_USER))
        except hutch.Error as error:
            return FileDownloadResponse(path, error=_code(error))


def _code(error: hutch.Error) -> str:
    """The framework's word for the error, unless that would hide what to do next."""
    return str(error) if error.hint else _FILE_ERRORS.get(type(error), str(error))
