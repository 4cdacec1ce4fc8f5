"""The user's commits that an environment holds, and whether the user still wants them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from hutch.client.git.refs import REMOTE
from hutch.client.git.repository import Repository
from hutch.core.environments import Base

MIGRATION = "Bring over the work from container-use"
"""The subject of a step that merges an agent's commits, and not the user's. It is stored."""

_USERS_REFS = ("--branches", "--tags", f"--exclude={REMOTE}/*", "--remotes")
_NOT_A_BRANCH = re.compile(rf"((refs/)?remotes/)?{REMOTE}/.*|FETCH_HEAD|[0-9a-f]{{7,64}}")
_SYNC = re.compile(r"^sync (?:--rebase )?(\S+)\Z", re.MULTILINE)


class StepCommit(NamedTuple):
    commit: str
    parent: str
    synced: list[str]
    """The user's commits that it merged in."""


def step_commits(repository: Repository, tip: str, *known: str) -> list[StepCommit]:
    """The commits of an environment's branch that `known` lack, oldest first."""
    if tip in known:
        return []
    listed = repository.git(
        "rev-list", "--first-parent", "--parents", "--reverse", tip, "--not", *known, "--"
    )
    rows = (line.split() for line in listed.split("\n"))
    return [StepCommit(row[0], row[1], row[2:]) for row in rows if len(row) > 1]


def continues_steps(repository: Repository, commit: str, base: Base, steps: Sequence[str]) -> bool:
    """Whether the user made this commit on top of the environment's, as after `checkout`."""
    line = repository.git("rev-list", "--first-parent", commit, f"^{base.start}", "--").split()
    return not set(steps).isdisjoint(line)


def is_migration(repository: Repository, step: str) -> bool:
    subject = ("rev-list", "--no-walk", "--no-commit-header", "--format=%s")
    return repository.git(*subject, step, "--") == MIGRATION


def synced_branches(repository: Repository, steps: Sequence[str]) -> set[str]:
    """The user's names for what these steps merged in. A step's message ends with its command."""
    message = ("rev-list", "--no-walk", "--no-commit-header", "--format=%B")
    found = (_SYNC.search(repository.git(*message, step, "--").rstrip()) for step in steps)
    return {each[1] for each in found if each and not _NOT_A_BRANCH.fullmatch(each[1])}


def was_dropped(repository: Repository, commit: str, base: Base, synced_from: set[str]) -> bool:
    """Whether a commit that HEAD lacks was rewritten or given up, and is not just elsewhere.

    Reflogs expire, so the branches that it was `synced_from` count too.
    """
    is_from_branch = commit == base.commit and not _NOT_A_BRANCH.fullmatch(base.ref)
    if is_from_branch and not repository.is_ancestor(
        commit, repository.resolve(base.ref) or "HEAD"
    ):
        return True
    for name in {repository.branch(), base.ref} - {None}:
        ref = f"refs/heads/{name}"
        before = repository.git("rev-list", "--walk-reflogs", ref, "--", check=False).split()
        was_on_it = name in synced_from or (before and reaches(repository, before, commit))
        if was_on_it and repository.resolve(ref) and not reaches(repository, [ref], commit):
            return True
    if not is_on_no_branch(repository, commit):
        return False
    # What the user never had, such as another environment's steps, was not theirs to give up.
    had = repository.git("rev-list", "--walk-reflogs", "HEAD", *_USERS_REFS, "--", check=False)
    return is_from_branch or bool(synced_from) or reaches(repository, had.split(), commit)


def is_on_no_branch(repository: Repository, commit: str) -> bool:
    """Tags count as branches, and environments' branches do not."""
    return bool(repository.git("rev-list", "--max-count=1", commit, "--not", *_USERS_REFS, "--"))


def reaches(repository: Repository, tips: Sequence[str], commit: str) -> bool:
    revisions = "".join(f"^{tip}\n" for tip in tips).encode()
    return not repository.git("rev-list", "--max-count=1", "--stdin", commit, "--", input=revisions)
