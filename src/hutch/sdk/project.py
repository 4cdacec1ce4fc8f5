"""A repository and its environments: the SDK's entry point."""

import builtins
import os
from collections.abc import Iterator, Mapping
from datetime import timedelta
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Self

from hutch.client.connection.project import ProjectContext, list_environments
from hutch.client.git.repository import Repository
from hutch.core.config import Config
from hutch.core.environments import Base, Summary
from hutch.core.names import pick_name
from hutch.core.records import Caller
from hutch.core.streams import Progress
from hutch.errors import Error
from hutch.sdk.environment import Environment
from hutch.wire.messages.environments import ListEnvironments

if TYPE_CHECKING:
    from hutch.sdk.prune import Pruned


def open(
    path: str | os.PathLike[str] = ".",
    *,
    caller: Caller | None = None,
    progress: Progress | None = None,
) -> "Project":
    """Open the repository that holds `path`. `progress` is told about slow work."""
    return Project(Repository.discover(Path(path)), caller=caller, progress=progress)


def project_of(env: Environment) -> "Project":
    """The project that an environment was got from."""
    assert isinstance(env.project, Project)
    return env.project


class Project(ProjectContext):
    """Safe to share between threads. Closing it leaves its environments as they are."""

    unreachable: Mapping[str, Error] = MappingProxyType({})
    """The runners that the last `list` could not ask."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.workers.close()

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
        config: Config | None = None,
        base: Base | None = None,
        image_id: str | None = None,
        fresh: bool = False,
        temporary: bool = False,
    ) -> Environment:
        """Make an environment from a commit, or with `dirty` from the checkout as it is.

        `config`, `base` and `image_id` pin what would be looked up. `fresh` runs the
        set-up even if it is cached. A `temporary` environment is not listed.
        """
        from hutch.sdk.creation import create_environment

        created = create_environment(
            self,
            title,
            name=name,
            from_ref=from_ref,
            dirty=dirty,
            image=image,
            runner=runner,
            explanation=explanation,
            config=config,
            base=base,
            image_id=image_id,
            fresh=fresh,
            temporary=temporary,
        )
        return Environment(self, created.id, created.runner)

    def list(self) -> builtins.list[Summary]:
        """Every environment on every runner, most recently updated first."""
        found, self.unreachable = list_environments(self)
        return found

    def get(self, name: str) -> Environment:
        """The environment with this id or unambiguous prefix."""
        replies, errors = self.workers.ask_all(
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

        pulled = pull(self, self.create, id, remote=remote, name=name, runner=runner)
        return Environment(self, pulled.id, pulled.runner)

    def prune(self, before: timedelta, *, force: bool = False, dry_run: bool = False) -> "Pruned":
        """Delete environments and records older than `before`. Unmerged work needs `force`."""
        from hutch.sdk.prune import prune

        return prune(self, before, force=force, dry_run=dry_run)

    def environments(self) -> Iterator[Environment]:
        """Each environment, most recently updated first."""
        return (Environment(self, summary.id, summary.runner) for summary in self.list())
