"""Keeping an environment's branch on the same commits of the user's as the repository inside.

When a merge or a rebase inside brings a commit of the user's, the step's commit gets it as its
second parent. When an abort or a reset takes it away, the branch goes back to before that merge.
Otherwise a hand-over would count the user's changes as the environment's, or revert them.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from hutch.core.patterns import Patterns
from hutch.errors import Refused
from hutch.worker.git.clone import Clone
from hutch.worker.git.store import Store
from hutch.worker.git.trees import SUBMODULE, Difference, TreeEditor


class Ancestry(NamedTuple):
    """What a step's commit is made from."""

    parent: str
    merged: list[str]
    """Commits of the user's that the branch gains."""
    tree: str
    """The tree that the step's changes are applied to."""


class Merge(NamedTuple):
    commit: str
    ours: str
    theirs: str


def follow_head(tip: str, before: Clone, after: Clone) -> Ancestry | None:
    """None if the step's commit simply follows `tip`."""
    old, new = before.git.heads, after.git.heads
    if not new or new == old:
        return None
    store = after.store
    # A sync can leave a commit of the user's as a loose object too.
    if len(new) == 1 and after.git.loose_parents(new[0]) == old and not store.objects.has(new[0]):
        return None
    try:
        now, parent = _user_commits(after), tip
        then = cache(lambda: _user_commits(before))
        for _, ours, theirs in merges_on(store, tip, after.base.start):
            # A merge that the repository inside never had, as in a pulled branch, stays.
            if _reaches(store, now, theirs) or not _reaches(store, then(), theirs):
                break
            parent = ours
    except Refused:
        return None
    if parent != tip:
        store.work.set_ref(f"refs/rewound/{tip}", tip)  # Earlier steps still name its commits.
    held = [parent]
    for commit in now:
        if not _reaches(store, held, commit):
            held.append(commit)
    return None if held == [tip] else Ancestry(parent, held[1:], _tree(after, tip, held))


def _user_commits(clone: Clone) -> list[str]:
    if not clone.git.is_clone:
        raise Refused("the repository inside was replaced")
    with clone.quarantine() as objects:
        inside = clone.newest_user_commits(objects, clone.git.heads)
    known, hides = clone.user_commits, clone.config.files.hidden
    return [
        known.get(commit, commit)
        for commit in inside
        if commit in known or (not hides and clone.store.objects.has(commit))
    ]


def merges_on(store: Store, commit: str, start: str) -> Iterator[Merge]:
    """The merges on a branch, newest first."""
    listing = ("rev-list", "--first-parent", "--merges", "--parents", commit, f"^{start}")
    for line in store.work.run(*listing).decode().splitlines():
        yield Merge(*line.split()[:3])


def _reaches(store: Store, tips: list[str], commit: str) -> bool:
    excluded = (f"^{tip}" for tip in tips)
    return commit in tips or not store.work.run("rev-list", "-1", commit, *excluded)


def _tree(clone: Clone, tip: str, parents: list[str]) -> str:
    """The tip's tree, with those of the user's changes that no change of a file can bring."""
    store, files = clone.store, clone.config.files
    protected, tree_of = Patterns(files.hidden + files.read_only), store.objects.tree_of
    editor = TreeEditor(store.trees, tree_of(tip))

    def carry(old: str, new: str) -> None:
        for change in store.trees.changed_files(tree_of(old), tree_of(new)):
            if _is_submodule(change) or protected.matches(change.path):
                editor.set(change.path, change.new)

    carry(tip, parents[0])
    for commit in parents[1:]:
        with store.work.start("merge-base", parents[0], commit) as git:
            carry(git.communicate()[0].decode().strip() or clone.base.commit, commit)
    return editor.write()


def _is_submodule(change: Difference) -> bool:
    return any(entry and entry.mode == SUBMODULE for entry in (change.old, change.new))
