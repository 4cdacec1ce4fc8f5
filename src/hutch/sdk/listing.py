"""Listings of environments with the state of their work, for one repository or for all."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict, replace

from hutch.client.connection.project import ProjectContext
from hutch.client.connection.workers import Workers
from hutch.client.git import transfer
from hutch.client.git.refs import BRANCHES, branch_ref
from hutch.client.git.repository import Repository
from hutch.client.git.trees import is_object_id
from hutch.client.git.work_states import Tip, work_states
from hutch.core.environments import Base, Summary, Work
from hutch.core.text import path_text
from hutch.errors import Error
from hutch.util.user_dirs import state_folder
from hutch.wire.connection import Connection
from hutch.wire.messages.environments import ListAllEnvironments

_LISTING_SECONDS = 3


class Listed(Summary, frozen=True, kw_only=True):
    work: Work | None
    """None without a checkout, or if the environment's commits cannot be had."""


class Located(Listed, frozen=True, kw_only=True):
    project: str
    """The project's id, which `hutch.Project` takes."""
    repository: str | None
    """The checkout that was last used. None if it is gone, or is not on this machine."""


class Listing(Struct, frozen=True):
    environments: list[Located]
    """Most recently updated first."""
    unreachable: dict[str, Error]
    """The runners that could not be asked."""


def with_work(project: ProjectContext, summaries: Sequence[Summary]) -> list[Listed]:
    repository = project.repository if project.has_checkout else None
    states = _states(repository, project.workers.connection, summaries)
    return [Listed(**asdict(each), work=states.get(each.id)) for each in summaries]


def list_all() -> Listing:
    """Every environment of every repository, on every runner."""
    found = []
    with closing(Workers(state_folder())) as workers:
        replies, errors = workers.ask_all(ListAllEnvironments(), seconds=_LISTING_SECONDS)
        by_project = defaultdict[str, list[Summary]](list)
        for runner, projects in replies.items():
            for project, summaries in projects.items():
                by_project[project] += [replace(each, runner=runner) for each in summaries]
        for project, summaries in by_project.items():
            repository = _checkout_of(project, workers.link.root_of(project))
            root = path_text(str(repository.root)) if repository else None
            states = _states(repository, workers.connection, summaries)
            found += [
                Located(**asdict(each), work=states.get(each.id), project=project, repository=root)
                for each in summaries
            ]
    return Listing(sorted(found, key=lambda each: each.updated, reverse=True), errors)


def _states(
    repository: Repository | None,
    connect: Callable[[str], Connection],
    summaries: Sequence[Summary],
) -> dict[str, Work]:
    """Only branches that the link has not brought up to date yet are fetched."""
    if not (repository and summaries):
        return {}
    fetched, tips = repository.refs(BRANCHES), {}
    for each in summaries:
        tip = Tip(each.commit, Base(each.base_ref, each.base_commit, each.dirty_commit))
        with suppress(Error, OSError):  # One damaged environment must not hide the others.
            if tip.commit not in (tip.base.start, fetched.get(branch_ref(each.id))):
                now = transfer.fetch(repository, connect(each.runner), each.id)
                tip = Tip(now.commit, now.base)
            # A worker's words must not reach git as options.
            if is_object_id(tip.base.commit) and is_object_id(tip.base.start):
                tips[each.id] = tip
    return work_states(repository, tips)


def _checkout_of(project: str, root: Path | None) -> Repository | None:
    with suppress(Error):
        if root and (repository := Repository.discover(root)).id == project:
            return repository
    return None
