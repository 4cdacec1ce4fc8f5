"""The host names of environments: `ENV.hutch`, and `ENV.REPOSITORY.hutch` where that is ambiguous.

They are the same in every folder, since an editor starts ssh from anywhere.
"""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from hutch.client.connection.workers import Workers
from hutch.client.git.repository import Repository
from hutch.core.streams import Progress
from hutch.core.text import one_line
from hutch.errors import InvalidInput, NotFound
from hutch.sdk.environment import Environment
from hutch.sdk.listing import checkout_of
from hutch.sdk.project import Project
from hutch.util.user_dirs import state_folder
from hutch.wire.messages.environments import ListAllEnvironments

SUFFIX = ".hutch"

_LISTING_SECONDS = 3


class _Host(NamedTuple):
    env: str
    project: str
    runner: str
    root: Path | None

    @property
    def names(self) -> list[str]:
        """The shortest first. Editors turn a host's name into lower case."""
        folder = re.sub(r"[^a-z0-9_]+", "-", self.root.name.lower()) if self.root else ""
        qualifiers = ("", *(f".{each}" for each in (folder.strip("-"), self.project) if each))
        return [f"{self.env}{each}{SUFFIX}" for each in qualifiers]

    def is_named(self, name: str) -> bool:
        return name.lower() in map(str.lower, self.names)


def host_name(env: Environment) -> str:
    """The shortest name that no other environment has."""
    hosts = _hosts(env.id)
    own = (each for each in hosts if (each.env, each.project) == (env.id, env.project.id))
    return _shortest(next(own, _Host(env.id, env.project.id, env.runner, None)), hosts)


def full_host_name(env: Environment) -> str:
    return f"{env.id}.{env.project.id}{SUFFIX}"


@contextmanager
def open_host(name: str, progress: Progress) -> Iterator[Environment]:
    hosts = _hosts(name.partition(".")[0])
    found = [each for each in hosts if each.is_named(name)]
    found = [each for each in found if name in each.names] or found
    if not found:
        raise NotFound(
            f"no environment has the host name {one_line(name, 200)}",
            hint="`hutch list --all` shows the environments. A host name needs the whole id.",
        )
    if len(found) > 1:
        choices = (f"{_shortest(each, hosts)} ({each.root or 'no checkout'})" for each in found)
        raise InvalidInput(
            f"{name} fits several environments", hint=f"Use one of these: {', '.join(choices)}."
        )
    (host,) = found
    source: Repository | str = checkout_of(host.project, host.root) or host.project
    with Project(source, progress=progress) as project:
        yield Environment(project, host.env, host.runner)


def _shortest(host: _Host, hosts: list[_Host]) -> str:
    others = [each for each in hosts if each[:2] != host[:2]]
    free = (name for name in host.names if not any(each.is_named(name) for each in others))
    return next(free, host.names[-1])


def _hosts(env: str) -> list[_Host]:
    """Those with this id. A slow runner is waited for only if no other has one."""
    with closing(Workers(state_folder())) as workers:
        for seconds in (_LISTING_SECONDS, None):
            replies, errors = workers.ask_all(ListAllEnvironments(), seconds=seconds)
            found = [
                _Host(each.id, project, runner, workers.link.root_of(project))
                for runner, projects in replies.items()
                for project, summaries in projects.items()
                for each in summaries
                if each.id.lower() == env.lower()
            ]
            if found or not errors:
                return found
    raise next(iter(errors.values()))
