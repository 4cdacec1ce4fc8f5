"""An environment's branch, and how much of it the user already has.

A merge shows in the history. A squash or an apply does not, so it is recorded in a commit under
`applied_ref`, whose tree is what was applied. The next one then brings only what is newer.
"""

from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

from hutch.client.git.refs import applied_ref, update_refs
from hutch.client.git.repository import Repository
from hutch.client.git.snapshots import snapshot, temporary_index
from hutch.client.git.trees import differences, merge_trees, resolve_as_ours, tree_of, with_entries
from hutch.core.environments import Base

# These subjects are stored in users' repositories.
_CLEAN, _CONFLICTED = "Taken", "Taken with conflicts"


class _Applied(NamedTuple):
    tree: str
    before: str
    """The user's commit at the time."""
    is_clean: bool


class FetchedBranch:
    """The branch at `tip`, compared with the user's `head`, which is None before any commit."""

    def __init__(
        self, repository: Repository, env: str, base: Base, tip: str, head: str | None
    ) -> None:
        self.repository = repository
        self.env, self.base, self.tip, self.head = env, base, tip, head

    def against_head(self) -> "FetchedBranch":
        """The same branch, compared with the commit that is checked out now."""
        return FetchedBranch(
            self.repository, self.env, self.base, self.tip, self.repository.resolve("HEAD")
        )

    @cached_property
    def tree(self) -> str:
        return tree_of(self.repository, self.tip)

    @cached_property
    def merge_base(self) -> str | None:
        """The newest commit that both sides have."""
        if self.head is None or self.head == self.base.commit == self.tip:
            return self.head
        return self.repository.git("merge-base", self.head, self.tip, check=False) or None

    @cached_property
    def includes_uncommitted(self) -> bool:
        """Whether merging the branch as it is would commit the user's unfinished work."""
        dirty = self.base.dirty
        return bool(
            dirty and not (self.merge_base and self.repository.is_ancestor(dirty, self.merge_base))
        )

    @cached_property
    def start(self) -> str:
        """The tree that the environment's own changes start from."""
        repository, base = self.repository, self.base
        if self.merge_base and not self.includes_uncommitted:
            return tree_of(repository, self.merge_base)
        if not self.merge_base or repository.is_ancestor(self.merge_base, base.commit):
            return tree_of(repository, base.start)
        commit, merge_base, dirty = (
            tree_of(repository, c) for c in (base.commit, self.merge_base, base.start)
        )
        return resolve_as_ours(
            repository, merge_trees(repository, commit, merge_base, dirty), merge_base
        )

    @cached_property
    def applied(self) -> _Applied | None:
        """What was last applied or squashed, rebased onto the current start."""
        layout = "--format=%(tree)%00%(parent)%00%(subject)"
        if not (found := self.repository.git("for-each-ref", layout, applied_ref(self.env))):
            return None
        tree, parents, subject = found.split("\0")
        start, before = parents.split()
        if (old_start := tree_of(self.repository, start)) != self.start:
            moved = merge_trees(self.repository, old_start, self.start, tree)
            tree = resolve_as_ours(self.repository, moved, self.start)
        return _Applied(tree, before, subject == _CLEAN) if tree != self.start else None

    def record_applied(self, tree: str, *, is_clean: bool) -> None:
        repository = self.repository
        start = repository.internal_commit(self.start)
        before = self.head or repository.internal_commit(
            tree_of(repository, None), message="No commit"
        )
        commit = repository.internal_commit(
            tree, start, before, message=_CLEAN if is_clean else _CONFLICTED
        )
        update_refs(repository, {applied_ref(self.env): commit})

    def touched_paths(self) -> Collection[str]:
        """Every path that a merge or an apply of the branch could change."""
        trees = {self.tree, self.applied.tree} if self.applied else {self.tree}
        return {path for tree in trees for path in differences(self.repository, self.start, tree)}

    @cached_property
    def working_tree(self) -> str:
        """A tree of the user's files as they are."""
        with temporary_index(self.repository, copied=True) as index:
            return snapshot(self.repository, index, self.touched_paths())

    def base_for(self, ours: str) -> str:
        """The base for a merge into `ours`: the start, plus the applied changes it still has."""
        if self.applied is None:
            return self.start
        repository = self.repository
        again = merge_trees(repository, self.start, ours, self.applied.tree)
        undone = differences(repository, ours, again.tree).keys() - again.conflicts
        if again.conflicts:
            # A conflict means that the user built on it, unless the file is as it was before.
            undone |= again.conflicts - differences(repository, self.applied.before, ours).keys()
        changes = differences(repository, self.start, self.applied.tree)
        return with_entries(
            repository, self.applied.tree, {p: changes[p].old for p in undone & changes.keys()}
        )

    @cached_property
    def working_base(self) -> str:
        """The base for a merge into the user's files as they are."""
        return self.base_for(self.working_tree) if self.applied else self.start

    def is_fully_applied(self) -> bool:
        if self.tree in (self.start, tree_of(self.repository, self.base.start)):
            return True
        if self.applied and self.applied.is_clean and self.applied.tree == self.tree:
            return True
        merged = merge_trees(self.repository, self.working_base, self.working_tree, self.tree)
        return merged == (self.working_tree, [])
