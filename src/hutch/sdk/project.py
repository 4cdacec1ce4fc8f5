"""A repository and its environments: the SDK's entry point."""

import builtins
import os
from collections.abc import Iterator, Mapping
from datetime import timedelta
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

from hutch.client.connection.project import ProjectContext, list_environments
from hutch.client.git.repository import Repository
from hutch.core.config import Config
from hutch.core.environments import Base, Summary
from hutch.core.names import pick_name
from hutch.core.records import Caller
from hutch.core.streams import Progress
from hutch.errors import Error
from hutch.sdk.environment import Environment, ProjectLike
from hutch.wire.connection import Connection
from hutch.wire.messages.environments import ListEnvironments

if TYPE_CHECKING:
    from hutch.sdk.listing import Listed
    from hutch.sdk.prune import Pruned


def open(
    path: str | os.PathLike[str] = ".",
    *,
    caller: Caller | None = None,
    progress: Progress | None = None,
) -> "Project":
    """Open the repository that holds `path`. `progress` is told about slow work.

    New environments get the config that is nearest to `path`.
    """
    return Project(Repository.discover(Path(path)), caller=caller, progress=progress)


def project_of(env: Environment) -> "Project":
    """The project that an environment was got from."""
    assert isinstance(env.project, Project)
    return env.project


def context_of(project: ProjectLike) -> ProjectContext:
    """For library code above the SDK that needs the repository or the workers."""
    return project._context


class Project:
    """Safe to share between threads. Closing it leaves its environments as they are."""

    unreachable: Mapping[str, Error] = MappingProxyType({})
    """The runners that the last `list` could not ask."""

    def __init__(
        self,
        source: Repository | str,
        *,
        caller: Caller | None = None,
        progress: Progress | None = None,
        home: Path | None = None,
        worker: Connection | None = None,
    ) -> None:
        """`source` is the project's repository, or only its id where there is no checkout.

        With `worker`, every request goes over that connection and no other worker is reached.
        """
        self._context = ProjectContext(
            source, caller=caller, progress=progress, home=home, worker=worker
        )

    @property
    def id(self) -> str:
        """Names the project on workers and in the state folder."""
        return self._context.id

    @property
    def has_checkout(self) -> bool:
        """False for a scratch project, and for one that was opened by its id."""
        return self._context.has_checkout

    @property
    def root(self) -> Path:
        """The top folder of the checkout. Raises `Unavailable` where there is none."""
        return self._context.root

    @property
    def home(self) -> Path:
        """Hutch's state folder."""
        return self._context.home

    @property
    def caller(self) -> Caller:
        """Who steps are recorded under. By default, the user as git names them."""
        return self._context.caller

    @property
    def progress(self) -> Progress:
        """The function that is told about slow work. It can be replaced."""
        return self._context.progress

    @progress.setter
    def progress(self, progress: Progress) -> None:
        self._context.progress = progress

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections to workers. A scratch project without a name is removed."""
        self._context.workers.close()

    def config(self) -> Config:
        """The settings that a new environment gets. Raises if they need `hutch trust`."""
        return self._context.config()

    def create(
        self,
        title: str = "",
        *,
        name: str | None = None,
        from_ref: str = "HEAD",
        dirty: bool = False,
        image: str | None = None,
        runner: str | None = None,
        explanation: str = "",
        config: Config | Mapping[str, Any] | None = None,
        base: Base | None = None,
        image_id: str | None = None,
        fresh: bool = False,
        install: bool = True,
        keep_failed: bool = False,
        temporary: bool = False,
        folder: str | None = None,
    ) -> Environment:
        """Make an environment from a commit, or with `dirty` from the checkout as it is.

        A dictionary as `config` has keys of `config.toml`, and cannot loosen the user's bounds.
        A `Config`, `base` and `image_id` pin what would be looked up. `fresh` runs `setup`
        and `install` even if their results could be reused. A `temporary` one is not listed.
        `folder`, a path from the top, chooses the config instead of the path that was opened.
        With `install=False`, `Environment.install` is left to run it. With `keep_failed`, an
        `install` that fails raises nothing, and `inspect().install_failure` says what happened.
        """
        return self._create(
            title,
            config,
            name=name,
            from_ref=from_ref,
            dirty=dirty,
            image=image,
            runner=runner,
            explanation=explanation,
            base=base,
            image_id=image_id,
            fresh=fresh,
            install=install,
            keep_failed=keep_failed,
            temporary=temporary,
            folder=folder,
        )

    def list(self) -> builtins.list[Summary]:
        """Every environment on every runner, most recently updated first."""
        found, self.unreachable = list_environments(self._context)
        return found

    def list_work(self) -> "builtins.list[Listed]":
        """The same as `list`, with the state of each one's work in the checkout as it is now."""
        from hutch.sdk.listing import with_work

        return with_work(self._context, self.list())

    def get(self, name: str) -> Environment:
        """The environment with this id or unambiguous prefix."""
        replies, errors = self._context.workers.ask_all(
            ListEnvironments(project=self.id),
            until=lambda found: any(each.id == name for each in found),
        )
        runners = {each.id: runner for runner in replies for each in replies[runner]}
        if name not in runners:
            for error in errors.values():
                raise error
        found = pick_name(name, runners)
        return Environment(self, found, runners[found])

    def pull(
        self,
        id: str,
        *,
        remote: str | None = None,
        name: str | None = None,
        runner: str | None = None,
    ) -> Environment:
        """Fetch what `Environment.push` sent to a git remote. It runs nothing until trusted."""
        from hutch.sharing.pull import pull

        pulled = pull(self._context, self.create, id, remote=remote, name=name, runner=runner)
        return Environment(self, pulled.id, pulled.runner)

    def prune(self, before: timedelta, *, force: bool = False, dry_run: bool = False) -> "Pruned":
        """Delete environments and records older than `before`. Unmerged work needs `force`."""
        from hutch.sdk.prune import prune

        return prune(self._context, before, force=force, dry_run=dry_run)

    def environments(self) -> Iterator[Environment]:
        """Each environment, most recently updated first."""
        return (Environment(self, summary.id, summary.runner) for summary in self.list())

    def _create(
        self, title: str, given: Config | Mapping[str, Any] | None, **options: Any
    ) -> Environment:
        from hutch.sdk.creation import create_environment, in_folder

        context = in_folder(self._context, options.pop("folder", None))
        if not isinstance(given, Config | None):
            from hutch.client.config.bounds import capped_by
            from hutch.client.config.overrides import overridden

            own = context.config()
            given = capped_by(overridden(own, given), own)
        created = create_environment(context, title, config=given, **options)
        return Environment(self, created.id, created.runner)
