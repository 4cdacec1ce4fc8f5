from typing import TYPE_CHECKING

from hutch.client.connection.environment import EnvironmentConnection
from hutch.wire.connection import Connection

if TYPE_CHECKING:
    from hutch.sdk.project import Project


class Handle(EnvironmentConnection):
    project: "Project"

    @property
    def connection(self) -> Connection:
        return self.worker
