"""Comparing, editing and merging trees in the user's repository, without touching files."""

import hashlib
import os
from collections.abc import Collection, Mapping
from typing import NamedTuple

from hutch.client.git.command import git_error
from hutch.client.git.repository import Repository
from hutch.client.git.snapshots import nul_terminated, temporary_index
from hutch.core.patterns import Patterns
from hutch.core.records import ChangeKind
from hutch.core.text import one_line, path_text
from hutch.errors import Unavailable

EXECUTABLE_MODE, LINK_MODE, SUBMODULE_MODE = "100755", "120000", "160000"

_USAGE_ERROR = 129


class Entry(NamedTuple):
    mode: str
    oid: str


class Difference(NamedTuple):
    old: Entry | None
    new: Entry | None

    @property
    def kind(self) -> ChangeKind:
        return "modified" if self.old and self.new else "added" if self.new else "deleted"


class MergedTree(NamedTuple):
    tree: str
    """Files in conflict hold git's markers."""
    conflicts: list[str]


def tree_of(repository: Repository, commit: str | None) -> str:
    """For None, the empty tree."""
    if commit is None:
        return hashlib.new(repository.algorithm, b"tree 0\0").hexdigest()
    return repository.git("rev-parse", "--verify", f"{commit}^{{tree}}")


def differences(repository: Repository, old: str, new: str) -> dict[str, Difference]:
    if old == new:
        return {}
    fields = repository.fields("diff-tree", "-r", "-z", "--ignore-submodules=none", old, new, "--")
    found = {}
    for header, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old_oid, new_oid, _ = header.removeprefix(":").split()
        found[path] = Difference(_entry(old_mode, old_oid), _entry(new_mode, new_oid))
    return found


def with_entries(repository: Repository, tree: str, entries: Mapping[str, Entry | None]) -> str:
    """A tree with other entries at some paths. None removes one."""
    if not entries:
        return tree
    absent = Entry("0", "0" * len(tree))
    script = (
        "{} {}\t{}".format(*entry or absent, path)
        for path, entry in sorted(entries.items(), key=lambda item: item[1] is not None)
    )
    with temporary_index(repository) as index:
        repository.run("read-tree", tree, variables=index)
        repository.run(
            "update-index", "-z", "--index-info", input=nul_terminated(script), variables=index
        )
        return repository.git("write-tree", "--missing-ok", variables=index)


def without_changes_to(repository: Repository, old: str, new: str, patterns: Patterns) -> str:
    """The new tree, with the old one's files wherever the patterns match."""
    changed = differences(repository, old, new) if patterns else {}
    return with_entries(
        repository, new, {p: each.old for p, each in changed.items() if patterns.matches(p)}
    )


def merge_commits(repository: Repository, ours: str, theirs: str) -> MergedTree:
    options = ("--write-tree", "-z", "--name-only", "--no-messages", "--allow-unrelated-histories")
    done = repository.run("merge-tree", *options, ours, theirs, check=False)
    if done.returncode == _USAGE_ERROR:
        raise Unavailable("this git cannot merge in memory", hint="Install git 2.38 or newer.")
    if not done.stdout:
        raise git_error(done.stderr)
    tree, *conflicts = os.fsdecode(done.stdout).split("\0")[:-1]
    # Some conflicts, such as one between two renamed folders, belong to no file.
    return MergedTree(tree, conflicts or ["."] * done.returncode)


def merge_trees(repository: Repository, base: str, ours: str, theirs: str) -> MergedTree:
    if base == ours:
        return MergedTree(theirs, [])
    if theirs in (base, ours):
        return MergedTree(ours, [])
    root = repository.internal_commit(base)
    return merge_commits(
        repository, repository.internal_commit(ours, root), repository.internal_commit(theirs, root)
    )


def resolve_as_ours(repository: Repository, merged: MergedTree, ours: str) -> str:
    """The merged tree, with our version of each file in conflict."""
    if not merged.conflicts:
        return merged.tree
    changed = differences(repository, ours, merged.tree)
    our_entries = {path: changed[path].old for path in merged.conflicts if path in changed}
    return with_entries(repository, merged.tree, our_entries)


def _entry(mode: str, oid: str) -> Entry | None:
    return Entry(mode, oid) if int(mode) else None


def path_list(paths: Collection[str]) -> str:
    """The paths on one line, for a message."""
    return one_line(", ".join(sorted(map(path_text, paths))), 300)
