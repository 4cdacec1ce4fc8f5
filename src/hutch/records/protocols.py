"""The SDK operations that replay, promote and pull build on.

The SDK imports this package, so they are described here, and `hutch.Environment` provides them.
Code that only sends requests takes an `EnvironmentConnection` instead.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol, Self

from hutch.client.connection.environment import EnvironmentConnection
from hutch.core.config import Config
from hutch.core.environments import Base, ProcessInfo
from hutch.core.records import Caller, Step
from hutch.wire.messages.files import Entry


class CommandResult(Protocol):
    @property
    def step(self) -> Step: ...


class EnvironmentLike(Protocol):
    """See `hutch.Environment` for what each method does."""

    @property
    def id(self) -> str: ...

    @property
    def _connection(self) -> EnvironmentConnection: ...

    def acting_as(self, caller: Caller) -> Self: ...

    def run(
        self,
        command: str | Sequence[str],
        *,
        input: bytes | None = ...,
        timeout: float | None = ...,
        explanation: str = ...,
        env: Mapping[str, str] | None = ...,
        cwd: str | None = ...,
        user: str | None = ...,
        shell: str | None = ...,
        persistent: bool = ...,
        use_entrypoint: bool = ...,
    ) -> CommandResult: ...

    def start(
        self,
        command: str | Sequence[str],
        *,
        name: str,
        ports: Sequence[int],
        timeout: float | None,
        explanation: str,
        env: Mapping[str, str] | None,
        cwd: str | None,
        user: str | None,
        shell: str | None,
        persistent: bool,
        use_entrypoint: bool,
    ) -> object: ...

    def processes(self) -> list[ProcessInfo]: ...

    def stream_logs(self, name: str, *, seconds: float) -> Iterator[bytes]: ...

    def stop(self, name: str, *, explanation: str = "") -> object: ...

    def read_bytes(self, path: str, *, step: int | None = None) -> bytes: ...

    def list_files(self, path: str = ".") -> list[Entry]: ...

    def write(self, path: str, contents: bytes, *, explanation: str) -> object: ...

    def rewind(self, step: int, *, explanation: str) -> object: ...

    def allow(self, *rules: str) -> object: ...

    def set_budget(
        self,
        *,
        steps: int | None,
        minutes: float | None,
        tokens: int | None,
        usd: float | None,
        requests: Mapping[str, int] | None,
    ) -> object: ...

    def delete(self, *, force: bool) -> None: ...


class CreateEnvironment(Protocol):
    """`Project.create`."""

    def __call__(
        self,
        title: str = "",
        *,
        config: Config,
        base: Base,
        temporary: bool,
        name: str | None = None,
        image_id: str | None = None,
        fresh: bool = False,
        install: bool = True,
        keep_failed: bool = False,
    ) -> EnvironmentLike: ...
