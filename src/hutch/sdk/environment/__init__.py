"""One task's machine, as the SDK offers it. Each module here holds one family of operations."""

from hutch.client.connection.environment import EnvironmentConnection
from hutch.sdk.environment.bounds import Bounds
from hutch.sdk.environment.commands import Commands
from hutch.sdk.environment.files import Files
from hutch.sdk.environment.imaging import Imaging
from hutch.sdk.environment.lifecycle import Lifecycle
from hutch.sdk.environment.oversight import Oversight
from hutch.sdk.environment.processes import Processes
from hutch.sdk.environment.timeline import Timeline


class Environment(Oversight, Imaging, Bounds, Commands, Files, Processes, Lifecycle, Timeline):
    """A container and a git branch. Get one from `Project.create` or `Project.get`."""


def connection_of(env: Environment) -> EnvironmentConnection:
    return env._connection
