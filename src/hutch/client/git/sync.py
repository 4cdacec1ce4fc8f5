"""Merging the user's newer commits into an environment's branch."""

from hutch.client.git import branches
from hutch.client.git.fetched_branch import FetchedBranch
from hutch.client.git.refs import branch_ref
from hutch.client.git.repository import Repository
from hutch.client.git.trees import (
    MergedTree,
    differences,
    merge_commits,
    merge_trees,
    tree_of,
    with_entries,
)
from hutch.core.environments import Base


def default_refs(repository: Repository, env: str, base: Base) -> list[str]:
    """The environment's checkouts, and the branch that it started from, else the current one."""
    origin = base.ref if repository.resolve(f"refs/heads/{base.ref}") else repository.branch()
    checkouts = [branch.name for branch in branches.tracking_branches(repository, env)]
    return list(dict.fromkeys([*checkouts, origin or "HEAD"]))


def merge_user_commit(branch: FetchedBranch, ref: str) -> MergedTree:
    """The branch's tree, with the user's commit merged in. `ref` is that commit's name."""
    repository = branch.repository
    assert branch.head
    theirs = tree_of(repository, branch.head)
    base = branch.base_for(theirs)
    # Merge by name where the result is the same, so that conflict markers show the names.
    names = branch_ref(branch.env).removeprefix("refs/remotes/"), ref
    is_plain = branch.merge_base and base == tree_of(repository, branch.merge_base)
    if is_plain and [repository.resolve(name) for name in names] == [branch.tip, branch.head]:
        return merge_commits(repository, *names)
    if branch.includes_uncommitted and branch.merge_base:
        # The user's side never had the uncommitted work, so its absence there is no revert.
        base = _without_uncommitted(branch, base)
    return merge_trees(repository, base, branch.tree, theirs)


def _without_uncommitted(branch: FetchedBranch, base: str) -> str:
    """Files that the user has not committed since go back to their committed version."""
    repository = branch.repository
    assert branch.merge_base and branch.head
    committed = differences(repository, branch.merge_base, branch.head)
    uncommitted = differences(repository, branch.merge_base, branch.start)
    applied = differences(repository, branch.start, base)
    entries = {}
    for path, (old, new) in uncommitted.items():
        if path not in applied and not (path in committed and committed[path].new == new):
            entries[path] = old
    return with_entries(repository, base, entries)
