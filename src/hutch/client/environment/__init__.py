"""One task's machine, as the SDK offers it. Each module here holds one family of operations."""

from hutch.client.environment.bounds import Bounds
from hutch.client.environment.commands import Commands
from hutch.client.environment.files import Files
from hutch.client.environment.imaging import Imaging
from hutch.client.environment.lifecycle import Lifecycle
from hutch.client.environment.oversight import Oversight
from hutch.client.environment.processes import Processes
from hutch.client.environment.timeline import Timeline


class Environment(Oversight, Imaging, Bounds, Commands, Files, Processes, Lifecycle, Timeline):
    """A container and a git branch. Get one from `Project.create` or `Project.get`."""
