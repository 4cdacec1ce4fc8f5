"""Merging the user's newer commits into an environment's branch."""

from typing import NamedTuple

from hutch.client.git import branches
from hutch.client.git.fetched_branch import FetchedBranch
from hutch.client.git.refs import branch_ref
from hutch.client.git.repository import Repository
from hutch.client.git.trees import (
    Entry,
    differences,
    merge_commits,
    tree_of,
    with_entries,
)
from hutch.core.environments import Base


class Merge(NamedTuple):
    tree: str
    """Files in conflict hold git's markers."""
    conflicts: list[str]
    stages: bytes
    """The versions of those files, as `git ls-files --unmerged -z` lists them."""
    versions: list[str]
    """Commits to send along, since some of those versions are in no other."""


def default_refs(repository: Repository, env: str, base: Base) -> list[str]:
    """The environment's checkouts, and the branch that it started from, else the current one."""
    origin = base.ref if repository.resolve(f"refs/heads/{base.ref}") else repository.branch()
    checkouts = [branch.name for branch in branches.tracking_branches(repository, env)]
    return list(dict.fromkeys([*checkouts, origin or "HEAD"]))


def merge_user_commit(branch: FetchedBranch, ref: str) -> Merge:
    """The branch's tree, with the user's commit merged in. `ref` is that commit's name."""
    repository = branch.repository
    assert branch.head
    theirs = tree_of(repository, branch.head)
    base = branch.base_for(theirs)
    # Merge by name where the result is the same, so that conflict markers show the names.
    names = branch_ref(branch.env).removeprefix("refs/remotes/"), ref
    is_plain = branch.merge_base and base == tree_of(repository, branch.merge_base)
    if is_plain and [repository.resolve(name) for name in names] == [branch.tip, branch.head]:
        return _merge(repository, *names)
    if branch.includes_uncommitted and branch.merge_base:
        # The user's side never had the uncommitted work, so its absence there is no revert.
        base = _without_uncommitted(branch, base)
    root = repository.internal_commit(base)
    sides = (repository.internal_commit(tree, root) for tree in (branch.tree, theirs))
    return _merge(repository, *sides)


def _merge(repository: Repository, ours: str, theirs: str) -> Merge:
    tree, conflicts = merge_commits(repository, ours, theirs)
    if not conflicts:
        return Merge(tree, [], b"", [])
    options = ("--write-tree", "-z", "--no-messages", "--allow-unrelated-histories")
    listed = repository.run("merge-tree", *options, ours, theirs, check=False).stdout
    stages = listed.partition(b"\0")[2]
    entries = (Entry(*line.decode("latin-1").split(" ")[:2]) for line in stages.split(b"\0")[:-1])
    numbered = {str(number): entry for number, entry in enumerate(entries)}
    versions = with_entries(repository, tree_of(repository, None), numbered)
    return Merge(tree, conflicts, stages, [repository.internal_commit(versions)])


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
