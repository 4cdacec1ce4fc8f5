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
from hutch.client.git.bulk_diffs import Size
from hutch.client.git.refs import BRANCHES, branch_ref
from hutch.client.git.repository import Repository
from hutch.client.git.trees import is_object_id
from hutch.client.git.work_states import Tip, WorkState, work_states
from hutch.core.checks import CheckState, check_state
from hutch.core.environments import Base, Summary, Work
from hutch.core.last_words import is_question
from hutch.core.text import path_text
from hutch.errors import Error
from hutch.util.user_dirs import state_folder
from hutch.wire.connection import Connection
from hutch.wire.messages.environments import ListAllEnvironments

_LISTING_SECONDS = 3


class Listed(Summary, frozen=True, kw_only=True):
    work: Work | None = None
    """None without a checkout, or if the environment's commits cannot be had."""
    behind: int | None = None
    """How many commits of the user's current branch it lacks. None whenever `work` is."""
    files: int = 0
    """How many files the pending diff has. `insertions` and `deletions` count its lines."""
    insertions: int = 0
    deletions: int = 0
    check: CheckState | None = None
    question: str | None = None
    """`last_words`, if they are a question that waits for an answer."""
    overlaps: list[str] = []
    """The other environments with pending work in some of the same files."""
    shared_files: list[str] = []
    """Those files."""
    needs_user: bool = False
    """Whether it is held up by a bound, a failure, a question, a conflict or a failed check."""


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
    """Overlaps are looked for among `summaries`."""
    repository = project.repository if project.has_checkout else None
    return _listed(repository, project.workers.connection, summaries)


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
            repository = checkout_of(project, workers.link.root_of(project))
            root = path_text(str(repository.root)) if repository else None
            found += [
                Located(**asdict(each), project=project, repository=root)
                for each in _listed(repository, workers.connection, summaries)
            ]
    return Listing(sorted(found, key=lambda each: each.updated, reverse=True), errors)


def _listed(
    repository: Repository | None,
    connect: Callable[[str], Connection],
    summaries: Sequence[Summary],
) -> list[Listed]:
    states, checks = _states(repository, connect, summaries), _check_states(repository, summaries)
    changed_by = defaultdict[bytes, list[str]](list)
    for env, state in states.items():
        for path in state.size.paths:
            changed_by[path].append(env)
    listed = []
    for each in summaries:
        work, behind, size = states.get(each.id) or (None, None, Size())
        shared = [path for path in size.paths if len(changed_by[path]) > 1]
        check, is_busy = checks.get(each.id), each.status == "working"
        if work == "merged" and (last := each.last_check):
            # The merge itself moved the user's branch, and nothing is left to check again.
            check = check_state(last, each.commit, last.onto, None)
            check = None if check == "stale" else check
        is_open = not (is_busy or work == "merged")
        question = each.last_words if is_open and is_question(each.last_words or "") else None
        is_stuck = is_open and bool(each.failure or work == "conflict" or check == "failed")
        listed.append(
            Listed(
                **asdict(each),
                work=work,
                behind=behind,
                files=size.files,
                insertions=size.insertions,
                deletions=size.deletions,
                check=check,
                question=question,
                overlaps=sorted(set[str]().union(*map(changed_by.__getitem__, shared)) - {each.id}),
                shared_files=[path_text(path) for path in shared],
                needs_user=is_stuck or bool(question) or each.status in ("blocked", "over budget"),
            )
        )
    return listed


def _check_states(
    repository: Repository | None, summaries: Sequence[Summary]
) -> dict[str, CheckState | None]:
    if not (repository and (checked := [each for each in summaries if each.last_check])):
        return {}
    from hutch.client.config import preview_config  # Slow to import.

    head, commands = repository.resolve("HEAD"), {}
    for folder in {each.config_folder for each in checked}:
        with suppress(Error):
            commands[folder] = preview_config(repository.root, folder).checks
    return {
        each.id: check_state(each.last_check, each.commit, head, commands.get(each.config_folder))
        for each in checked
    }


def _states(
    repository: Repository | None,
    connect: Callable[[str], Connection],
    summaries: Sequence[Summary],
) -> dict[str, WorkState]:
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
    return work_states(repository, tips, [ref.removeprefix(f"{BRANCHES}/") for ref in fetched])


def checkout_of(project: str, root: Path | None) -> Repository | None:
    with suppress(Error):
        if root and (repository := Repository.discover(root)).id == project:
            return repository
    return None
