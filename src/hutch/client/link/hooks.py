"""What other parts of the client want the link to do."""

from collections.abc import Callable
from pathlib import Path

from hutch.client.git.repository import Repository
from hutch.client.host import ssh_agent
from hutch.client.link.status_command import StatusCommand
from hutch.client.link.telemetry import export_steps
from hutch.core.environments import Summary
from hutch.wire.connection import Connection

ON_CHANGE: list[Callable[[Repository, Connection, Summary | None, Summary], object]] = [
    StatusCommand(),
    export_steps,
]
"""Given an environment before and after each change. The first time, there is no before."""

WHILE_CONNECTED: list[Callable[[Connection, Path, str], object]] = [ssh_agent.serve]
"""Given the state folder and the worker's name, each in a thread of its own."""
