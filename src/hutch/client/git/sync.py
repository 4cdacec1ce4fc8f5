"""Merging the user's newer commits into an environment's branch."""

from hutch.client.git import branches
from hutch.client.git.refs import branch_ref
from hutch.client.git.repository import Repository
from hutch.client.git.trees import Merged, differences, edited, merge_commits, merge_trees, tree_of
from hutch.client.git.work import Work
from hutch.core.environments import Base


def default_refs(repository: Repository, env: str, base: Base) -> list[str]:
    """The environment's checkouts, and the branch that it started from, else the current one."""
    origin = base.ref if repository.resolve(f"refs/heads/{base.ref}") else repository.branch()
    followers = [branch.name for branch in branches.following(repository, env)]
    return list(dict.fromkeys([*followers, origin or "HEAD"]))


def merge_into_work(work: Work, ref: str) -> Merged:
    """The work, with the user's commit merged in. `ref` is that commit's name."""
    repository = work.repository
    assert work.head
    theirs = tree_of(repository, work.head)
    since = work.taken_in(theirs)
    # By name where that gives the same merge, for the sake of the conflict markers.
    names = branch_ref(work.env).removeprefix("refs/remotes/"), ref
    is_plain = work.shared and since == tree_of(repository, work.shared)
    if is_plain and [repository.resolve(name) for name in names] == [work.tip, work.head]:
        return merge_commits(repository, *names)
    if work.holds_uncommitted and work.shared:
        # The user's side never had the uncommitted work, so it has not taken it back either.
        since = _without_uncommitted(work, since)
    return merge_trees(repository, since, work.tree, theirs)


def _without_uncommitted(work: Work, since: str) -> str:
    """Files that the user has not committed since go back to their committed version."""
    repository = work.repository
    assert work.shared and work.head
    committed = differences(repository, work.shared, work.head)
    uncommitted = differences(repository, work.shared, work.start)
    taken = differences(repository, work.start, since)
    entries = {}
    for path, (old, new) in uncommitted.items():
        if path not in taken and not (path in committed and committed[path].new == new):
            entries[path] = old
    return edited(repository, since, entries)
