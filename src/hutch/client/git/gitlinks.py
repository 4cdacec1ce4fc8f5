"""Submodules that an environment points at another commit. Only the pointer is handed over."""

from collections.abc import Mapping
from contextlib import suppress

from hutch.client.git.fetched_branch import FetchedBranch
from hutch.client.git.repository import Repository
from hutch.client.git.trees import SUBMODULE_MODE, Difference, path_list
from hutch.client.git.upstream import step_commits
from hutch.errors import Conflict, Error


def require_known(branch: FetchedBranch, changed: Mapping[str, Difference]) -> None:
    """A commit that was made inside a submodule exists nowhere else, so nobody could get it."""
    repository, env = branch.repository, branch.env
    unknown = [
        path
        for path, (old, new) in changed.items()
        if new and new.mode == SUBMODULE_MODE
        if not (old and old.mode == SUBMODULE_MODE and _is_in_checkout(repository, path, new.oid))
        if not (repository.resolve(new.oid) or _was_committed(branch, path, new.oid))
    ]
    if unknown:
        raise Conflict(
            f"{env} moves the submodule {path_list(unknown)} to a commit that you do not have",
            hint="Nothing was changed. If it is published, run `git submodule update --init` and"
            " then `git fetch` in the submodule, or for a new one `git fetch URL COMMIT` here."
            f" If it was made inside, run `git format-patch` there with `hutch exec {env}`, and"
            " `git am` in your submodule; then reset the submodule inside and commit that."
            " --rebase and --commits also refuse a pointer that a later commit replaces.",
        )


def _is_in_checkout(repository: Repository, path: str, commit: str) -> bool:
    folder = repository.root / path
    with suppress(Error):
        if folder.resolve() == folder and (submodule := Repository.discover(folder)).root == folder:
            return submodule.resolve(commit) is not None
    return False


def _was_committed(branch: FetchedBranch, path: str, commit: str) -> bool:
    """Whether one of the user's own commits has this pointer, so that it is nothing new."""
    repository, start = branch.repository, branch.base.start
    synced = (each for step in step_commits(repository, branch.tip, start) for each in step.synced)
    search = ("log", "-1", "--format=%H", "--ignore-submodules=none", f"--find-object={commit}")
    tips = filter(None, (branch.head, start, *synced))
    return bool(repository.git(*search, *tips, "--", path, check=False))
