"""Comparing, editing and merging trees in the user's repository, without touching files."""

import hashlib
import os
import posixpath
import re
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from io import BytesIO
from itertools import accumulate
from subprocess import CompletedProcess
from typing import NamedTuple

from hutch.client.git.command import git_error
from hutch.client.git.repository import Repository
from hutch.client.git.snapshots import nul_terminated
from hutch.core.patterns import Patterns
from hutch.core.records import ChangeKind
from hutch.core.text import one_line, path_text
from hutch.errors import Unavailable

EXECUTABLE_MODE, LINK_MODE, SUBMODULE_MODE = "100755", "120000", "160000"

FOLDER_MODE = "40000"
_KINDS = {FOLDER_MODE: "tree", SUBMODULE_MODE: "commit"}
_DIFF_TREE = ("diff-tree", "-r", "-z", "--ignore-submodules=none")
NO_INDEX = {"GIT_INDEX_FILE": ""}
"""Git reads the index even to compare two trees, which takes longer than comparing them."""
is_object_id = re.compile("[0-9a-f]{40}|[0-9a-f]{64}").fullmatch
_USAGE_ERROR = 129
_MAX_PATHSPECS = 100
_MAX_REMEMBERED = 1000

_trees: dict[str, str] = {}
"""The tree of a commit, which its id fixes for good."""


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
        return _tree_id(repository, b"")
    if tree := _trees.get(commit):
        return tree
    tree = repository.git("rev-parse", "--verify", f"{commit}^{{tree}}")
    if is_object_id(commit):
        _remember_trees({commit: tree})
    return tree


def read_trees_of(repository: Repository, commits: Iterable[str]) -> None:
    """Prepare `tree_of` for several commits' ids, with one run of git."""
    if unknown := [each for each in set(commits) if each not in _trees]:
        done = repository.run("rev-parse", *(f"{each}^{{tree}}" for each in unknown), check=False)
        if not done.returncode:
            _remember_trees(dict(zip(unknown, done.stdout.decode().split(), strict=True)))


def _remember_trees(trees: Mapping[str, str]) -> None:
    if len(_trees) > _MAX_REMEMBERED:
        _trees.clear()
    _trees.update(trees)


def differences(repository: Repository, old: str, new: str) -> dict[str, Difference]:
    if old == new:
        return {}
    are_ids = is_object_id(old) and is_object_id(new)
    return dict((_differences if are_ids else _differences.__wrapped__)(repository, old, new))


@lru_cache(16)
def _differences(repository: Repository, old: str, new: str) -> list[tuple[str, Difference]]:
    return _parse_raw(repository.fields(*_DIFF_TREE, old, new, "--", variables=NO_INDEX))


def run_diff(
    repository: Repository,
    *arguments: str,
    input: bytes = b"",
    variables: Mapping[str, str] = {},
    check: bool = True,
) -> CompletedProcess[bytes]:
    """`git diff-tree` for a reader, with renames. No program of the user's runs."""
    command = ("-c", "core.quotePath=false", "diff-tree", "-r", "--find-renames")
    options = ("--no-ext-diff", "--no-textconv", *arguments)
    variables = {**NO_INDEX, **variables, "GIT_LITERAL_PATHSPECS": "1"}
    return repository.run(*command, *options, input=input, variables=variables, check=check)


def as_pathspecs(paths: Collection[str]) -> list[str]:
    """Git compares every path with every pathspec, so for many it is faster to give none."""
    return list(paths) if len(paths) <= _MAX_PATHSPECS else []


def changes_in(
    repository: Repository, commits: Iterable[str], pathspecs: Iterable[str] = ()
) -> list[tuple[str, Difference]]:
    """What each commit changes, in order. A commit may be followed by the parent to compare."""
    if not (lines := "".join(f"{commit}\n" for commit in commits)):
        return []
    options = ("--stdin", "--no-commit-id", "--root", "-m", "--", *pathspecs)
    return _parse_raw(
        repository.fields(
            "--literal-pathspecs", *_DIFF_TREE, *options, input=lines.encode(), variables=NO_INDEX
        )
    )


def _parse_raw(fields: list[str]) -> list[tuple[str, Difference]]:
    return list(zip(fields[1::2], map(parse_difference, fields[::2]), strict=True))


def parse_difference(header: str) -> Difference:
    """What precedes a path in git's raw format."""
    old_mode, new_mode, old_oid, new_oid, _ = header.removeprefix(":").split()
    return Difference(_entry(old_mode, old_oid), _entry(new_mode, new_oid))


def renames(repository: Repository, old: str, new: str) -> dict[str, str]:
    """The new name of each file that was renamed."""
    options = ("--find-renames", "--diff-filter=R", "--name-status")
    fields = repository.fields(*_DIFF_TREE, *options, old, new, "--")
    return dict(zip(fields[1::3], fields[2::3], strict=True))


def entries_at(
    repository: Repository, tree: str, paths: Collection[str]
) -> dict[str, Entry | None]:
    """The file at each path, or None. Only the folders that hold them are read."""
    folders = _read_folders(repository, tree, {posixpath.dirname(path) for path in paths})
    found = {path: folders[posixpath.dirname(path)].get(posixpath.basename(path)) for path in paths}
    return {p: each if each and each.mode != FOLDER_MODE else None for p, each in found.items()}


def with_entries(repository: Repository, tree: str, entries: Mapping[str, Entry | None]) -> str:
    """A tree with other files at some paths. None removes one. Only their folders are rewritten."""
    if not entries:
        return tree
    names = {""}
    for path in entries:
        while (path := posixpath.dirname(path)) not in names:
            names.add(path)
    folders = _read_folders(repository, tree, names)
    for path, entry in entries.items():
        folder, name = posixpath.split(path)
        if entry:
            folders[folder][name] = entry
        elif name in folders[folder] and folders[folder][name].mode != FOLDER_MODE:
            del folders[folder][name]
    script = []
    for path in sorted(names, key=len, reverse=True):
        listing = sorted(folders[path].items(), key=_tree_order)
        raw = (
            os.fsencode(f"{mode} {name}\0") + bytes.fromhex(oid) for name, (mode, oid) in listing
        )
        oid = _tree_id(repository, b"".join(raw))
        script += [*(f"{e.mode} {_KINDS.get(e.mode, 'blob')} {e.oid}\t{n}" for n, e in listing), ""]
        folder, name = posixpath.split(path)
        if path and listing and not entries.get(path):
            folders[folder][name] = Entry(FOLDER_MODE, oid)
        elif path and name in folders[folder] and folders[folder][name].mode == FOLDER_MODE:
            del folders[folder][name]
    written = repository.git("mktree", "-z", "--batch", "--missing", input=nul_terminated(script))
    return written.split()[-1]


def _tree_order(item: tuple[str, Entry]) -> bytes:
    return os.fsencode(item[0]) + b"/" * (item[1].mode == FOLDER_MODE)


def _tree_id(repository: Repository, contents: bytes) -> str:
    return hashlib.new(repository.algorithm, b"tree %d\0%s" % (len(contents), contents)).hexdigest()


def _read_folders(
    repository: Repository, tree: str, paths: Collection[str]
) -> dict[str, dict[str, Entry]]:
    """The entries of each folder. One that the tree lacks has none."""
    folders: dict[str, dict[str, Entry]] = {path: {} for path in paths}
    if not folders or tree == tree_of(repository, None):
        return folders
    # With a slash at its end, a name matches only a folder.
    names = [f"{tree}:{path}/" if path else f"{tree}:" for path in folders]
    output = BytesIO(
        repository.run("cat-file", "--batch", "-z", input=nul_terminated(names)).stdout
    )
    for name, entries in zip(names, folders.values(), strict=True):
        header = output.readline()
        if header.startswith(f"{tree}:".encode()):  # Git repeats a name that it cannot find.
            header += b"".join(output.readline() for _ in range(name.count("\n")))
        if header.endswith((b" missing\n", b" submodule\n")):
            continue
        contents = output.read(int(header.split()[2]) + 1)
        if header.split()[1] == b"tree":
            entries |= parse_tree(repository, contents)
    return folders


def parse_tree(repository: Repository, contents: bytes) -> dict[str, Entry]:
    id_size = hashlib.new(repository.algorithm).digest_size
    found = re.findall(rb"(?s)0?(\d+) ([^\0]+)\0(.{%d})" % id_size, contents)
    return {os.fsdecode(name): Entry(mode.decode(), oid.hex()) for mode, name, oid in found}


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
    """The paths on one line, for a message. It counts those that do not fit."""
    names = [one_line(name, 200) for name in sorted(map(path_text, paths))]
    shown = max(1, sum(length <= 300 for length in accumulate(len(name) + 2 for name in names)))
    rest = len(names) - shown
    return ", ".join(names[:shown]) + (f" and {rest:,} more" if rest > 0 else "")
