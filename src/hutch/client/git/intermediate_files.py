"""Files that a line of commits holds although its diff does not show them.

A secret or a build folder that one step wrote and a later one removed would enter the user's
history unseen, along with those commits.
"""

from collections.abc import Collection, Sequence

from hutch.client.git.fetched_branch import FetchedBranch
from hutch.client.git.repository import Repository
from hutch.client.git.trees import (
    as_pathspecs,
    changes_in,
    differences,
    entries_at,
    path_list,
    tree_of,
)


def in_steps(branch: FetchedBranch) -> list[str]:
    # Compared with the user's commit, a sync shows the environment's files and not the user's.
    commits = [f"{step.commit} {[step.parent, *step.synced][-1]}" for step in branch.steps]
    head = tree_of(branch.repository, branch.head)
    return _find(branch.repository, commits, branch.start, branch.tree, head)


def steps_with(branch: FetchedBranch, paths: Collection[str]) -> set[str]:
    """The steps that changed these files. Their commands can spell out the contents."""
    if not paths:
        return set()
    listing = ("--literal-pathspecs", "rev-list", "--first-parent", branch.tip)
    found = branch.repository.git(*listing, f"^{branch.base.start}", "--", *as_pathspecs(paths))
    return set(found.split())


def notes_on_commits(repository: Repository, head: str | None, tip: str) -> list[str]:
    """Names those of the agent's own commits, which lead from `head` to `tip`."""
    commits = repository.git("rev-list", tip, "--not", *filter(None, [head]), "--").split()
    old = tree_of(repository, head)
    paths = _find(repository, commits, old, tree_of(repository, tip), old)
    return [f"The agent's commits hold {described(paths)}"] if paths else []


def described(paths: Collection[str]) -> str:
    return f"files that the diff does not show: {path_list(paths)}"


def _find(
    repository: Repository, commits: Sequence[str], old: str, new: str, users: str
) -> list[str]:
    if len(commits) < 2:
        return []
    diff = differences(repository, old, new)
    shown = {entry.oid for each in diff.values() for entry in each if entry}
    held = {
        (path, each.new)
        for path, each in changes_in(repository, commits)
        if each.new and each.new.oid not in shown and not (path in diff and diff[path].new)
    }
    for tree in {old, users}:
        held -= entries_at(repository, tree, {path for path, _ in held}).items()
    return sorted({path for path, _ in held})
