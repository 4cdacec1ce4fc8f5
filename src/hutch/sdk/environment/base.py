from typing import TYPE_CHECKING, Self

from hutch.client.connection.environment import EnvironmentConnection
from hutch.core.records import Caller
from hutch.wire.connection import Connection

if TYPE_CHECKING:
    from hutch.sdk.project import Project


class Handle(EnvironmentConnection):
    project: "Project"

    def __repr__(self) -> str:
        return f"<Environment {self.id}>"

    def acting_as(self, caller: Caller) -> Self:
        """The same environment, with steps recorded under another name."""
        return type(self)(self.project, self.id, self.runner, caller)

    @property
    def connection(self) -> Connection:
        return self.worker

    @property
    def _connection(self) -> EnvironmentConnection:
        return self
