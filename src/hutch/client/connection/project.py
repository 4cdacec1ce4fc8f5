"""What every operation on a project needs. `hutch.Project` holds one and has the operations."""

import copy
import re
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from msgspec.structs import replace

from hutch.client.connection.workers import Workers
from hutch.client.git.repository import Repository
from hutch.core.config import Config
from hutch.core.environments import Summary
from hutch.core.records import Actor, Caller
from hutch.core.streams import Progress
from hutch.errors import Error, InvalidInput, Unavailable
from hutch.util.user_dirs import state_folder
from hutch.wire.connection import Connection
from hutch.wire.messages.environments import ListEnvironments

_LISTING_SECONDS = 3


class ProjectContext:
    """A project's id, state folder and workers, and its checkout if this machine has one."""

    def __init__(
        self,
        source: Repository | str,
        *,
        caller: Caller | None = None,
        progress: Progress | None = None,
        home: Path | None = None,
        worker: Connection | None = None,
    ) -> None:
        """`hutch.Project` describes the arguments."""
        self._repository = None if isinstance(source, str) else source
        if isinstance(source, str):
            if not re.fullmatch(r"[\w-]+", source, re.ASCII):
                raise InvalidInput(
                    f"{source!r} is not a project's id", hint="`hutch.open` takes a path."
                )
            self.id = source
        self.folder = self._repository.prefix if self._repository else ""
        """Where the search for the config begins, as a path from the repository's top."""
        self.home = home or state_folder()
        self.progress: Progress = progress or (lambda line: None)
        if self._repository:
            self._repository.progress = lambda line: self.progress(line)
        self.workers = (
            _SingleWorker(self.home, worker)
            if worker
            else Workers(self.home, self._repository, lambda line: self.progress(line))
        )
        if caller:
            self.caller = caller

    @cached_property
    def id(self) -> str:
        """Names the project on workers and in the state folder."""
        return self.repository.id

    @property
    def has_checkout(self) -> bool:
        return self._repository is not None

    @cached_property
    def repository(self) -> Repository:
        """Raises `Unavailable` where there is no checkout."""
        if self._repository is None:
            raise _needs_users_machine()
        return self._repository

    @property
    def root(self) -> Path:
        """The top folder of the checkout. Raises `Unavailable` where there is none."""
        return self.repository.root

    @cached_property
    def caller(self) -> Caller:
        """Who steps are recorded under. By default, the user as git names them."""
        return (
            Caller(Actor.USER, self.repository.identity().name) if self.has_checkout else Caller()
        )

    def has_loaded(self, name: Literal["id", "caller"]) -> bool:
        """The first use of either may run git."""
        return name in vars(self)

    def in_folder(self, folder: str) -> Self:
        """The same project and connections, with the config that is nearest to another folder."""
        other = copy.copy(self)
        other.folder = folder
        return other

    def config(self, *, warns: bool = True) -> Config:
        """The settings that a new environment gets. Raises if they need `hutch trust`."""
        if self._repository is None:
            return Config()  # This machine's own files say nothing about the project.
        from hutch.client.config import load_config

        return load_config(
            self._repository, self.home, self.folder, self.progress if warns else None
        )


def list_environments(project: ProjectContext) -> tuple[list[Summary], dict[str, Error]]:
    """Every environment, most recently updated first, and the runners that did not answer."""
    request = ListEnvironments(project=project.id)
    replies, errors = project.workers.ask_all(request, seconds=_LISTING_SECONDS)
    found = [replace(each, runner=runner) for runner in replies for each in replies[runner]]
    return sorted(found, key=lambda summary: summary.updated, reverse=True), errors


def ids_in_use(project: ProjectContext) -> tuple[str, ...]:
    """The ids that a worker must not give a new environment. A lone worker knows them itself."""
    if len(project.workers.names()) <= 1:
        return ()
    return tuple(each.id for each in list_environments(project)[0])


class _SingleWorker(Workers):
    """The one worker that a process on a runner can reach. It cannot know of any others."""

    def __init__(self, home: Path, connection: Connection) -> None:
        super().__init__(home)
        self._connection = connection

    def connection(self, runner: str, seconds: float | None = None) -> Connection:
        return self._connection

    def connection_nowait(self, runner: str) -> Connection | None:
        return self._connection

    def names(self) -> list[str]:
        raise _needs_users_machine()

    def place(self, runner: str | None) -> str:
        raise _needs_users_machine()

    def close(self) -> None:
        self._connection.close()


def _needs_users_machine() -> Unavailable:
    return Unavailable(
        "this needs the user's checkout, and the project was opened without one",
        hint="Use `hutch.open(path)` on the user's machine. In a detached run, use git in the "
        "environment.",
    )
