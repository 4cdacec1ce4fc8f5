"""What is known about an environment."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from hutch.core.checks import LastCheck
from hutch.core.config import Config

MOST_PORTS = 100
MOST_SERVICES = 64

ObjectId = Annotated[str, Meta(pattern=r"\A(?:[0-9a-f]{40}|[0-9a-f]{64})\Z")]
"""Checked when decoded, since these end up in git's arguments and in file names."""

Status = Literal["working", "idle", "finished", "paused", "blocked", "over budget"]
Work = Literal["empty", "pending", "conflict", "merged"]


class Identity(Struct, frozen=True):
    name: str
    email: str


class Base(Struct, frozen=True):
    """Where an environment's branch starts."""

    ref: str
    commit: ObjectId
    """The user's commit. In a repository without one, an empty root commit."""
    dirty: ObjectId | None = None
    """A child of `commit` that holds the user's uncommitted work, if it was brought along."""

    @property
    def start(self) -> str:
        return self.dirty or self.commit


class Summary(Struct, frozen=True, kw_only=True):
    id: str
    title: str
    status: Status
    base_ref: str
    base_commit: ObjectId
    dirty_commit: ObjectId | None = None
    """Holds the user's uncommitted work, if it was brought along."""
    runner: str = ""
    """Filled in by the client: a worker does not know how it was reached."""
    created: datetime
    updated: datetime
    step: int
    commit: ObjectId
    running: str | None = None
    """The foreground command, if there is one."""
    ports: tuple[int, ...] = ()
    """Ports that background commands and services want tunnelled."""
    assigned: bool = False
    """Whether agents that are confined to their own environments may open it too."""
    failure: str | None = None
    """Why a detached run ended early. It is cleared when an agent works here again."""
    last_words: str | None = None
    """One line of the agent's last reply or explanation: its question, or else its beginning."""
    last_check: LastCheck | None = None
    config_folder: str = ""
    """The folder of the repository whose config it has. Empty for the top."""
    parent: str | None = None
    """`ENV@N`, for a fork."""


class Details(Summary, frozen=True, kw_only=True):
    base: Base
    record: ObjectId
    """The commit that holds the newest record."""
    config: Config
    image: str
    """The image's id on the worker; a digest where the image can be pinned."""
    install_failure: str | None = None
    """How `install` failed, if the environment was kept all the same. None once it succeeds."""


class ProcessInfo(Struct, frozen=True, kw_only=True):
    """A background command, a process that a command left behind, or a service."""

    name: str
    kind: Literal["command", "service"]
    command: str
    status: Literal["running", "exited", "stopped", "lost"]
    exit_code: int | None = None
    started: datetime
    ports: tuple[int, ...] = ()
    pid: int | None = None
    """For a process that a command left behind: its id inside the environment."""
    terminal: tuple[int, int] | None = None
    """The rows and columns of its terminal, if it has one."""
