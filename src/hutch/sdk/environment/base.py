"""What every family of operations stands on: reaching the environment's worker."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, TypeVar

from msgspec.structs import replace

from hutch.core.environments import Details
from hutch.core.records import Caller
from hutch.errors import Disconnected, SecretsNeeded
from hutch.wire.connection import Call, Connection
from hutch.wire.frames import Remark
from hutch.wire.messages.base import EnvironmentRequest, Reply, StepRequest
from hutch.wire.messages.environments import Inspect

if TYPE_CHECKING:
    from hutch.sdk.project import Project

T = TypeVar("T")
R = TypeVar("R", bound=EnvironmentRequest[Any])


class Handle:
    def __init__(
        self, project: "Project", id: str, runner: str, caller: Caller | None = None
    ) -> None:
        self.project = project
        self.id = id
        self.runner = runner
        self._caller = caller
        self._may_have_news = True

    def __repr__(self) -> str:
        return f"<Environment {self.id}>"

    def acting_as(self, caller: Caller) -> Self:
        """The same environment, with steps recorded under another name."""
        return type(self)(self.project, self.id, self.runner, caller)

    @property
    def caller(self) -> Caller:
        return self._caller or self.project.caller

    @property
    def connection(self) -> Connection:
        return self.project.workers.connection(self.runner)

    def inspect(self) -> Details:
        """The environment's title, status, base and config."""
        return replace(self.call(self.request(Inspect)), runner=self.runner)

    def request(self, kind: type[R], **fields: Any) -> R:
        """A request about this environment, signed if it becomes a step."""
        if issubclass(kind, StepRequest):
            fields |= {"call_id": os.urandom(12).hex(), "caller": self.caller}
        return kind(project=self.project.repository.id, env=self.id, **fields)

    def call(self, request: EnvironmentRequest[Reply]) -> Reply:
        return self.exchange(request, lambda call: call.result(self.project.progress))

    def exchange(
        self,
        request: EnvironmentRequest[Reply],
        talk: Callable[[Call[Reply]], T],
        repeatable: Callable[[], bool] = lambda: True,
        *,
        data: bytes | None = None,
    ) -> T:
        """Make a call that carries data, again if the worker went away or lacks the secrets."""
        reconnected = supplied = False
        while True:
            self._may_have_news = True
            try:
                with self.connection.open(request, data) as call:
                    outcome = talk(call)
                    self._may_have_news = call.remark != Remark.NO_NEWS
                    return outcome
            except SecretsNeeded:
                from hutch.client.host.access import supply_secrets

                if supplied:
                    raise
                supply_secrets(self)
                supplied = True
            except Disconnected:
                if reconnected or not repeatable():
                    raise
                reconnected = True
