"""Comparing many pairs of trees with one run of git."""

import os
import posixpath
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from hutch.client.git.repository import Repository
from hutch.client.git.trees import NO_INDEX, Difference, parse_difference, run_diff

Pair = tuple[str, str]
"""The old tree and the new one."""

_FOLDER_MODE = "040000"


class TreeChanges:
    def __init__(self) -> None:
        self.files: dict[str, Difference] = {}
        self.removed_folders: set[str] = set()

    @cached_property
    def added(self) -> set[str]:
        return {path for path, each in self.files.items() if not each.old}

    @cached_property
    def deleted(self) -> set[str]:
        return {path for path, each in self.files.items() if not each.new}

    @cached_property
    def folders_added_to(self) -> set[str]:
        return folders_of(self.added)

    def may_clash_with(self, other: "TreeChanges") -> bool:
        """Whether a file can meet a folder, or follow a rename, when the two are merged."""
        return not self.deleted.isdisjoint(other.deleted) or any(
            not one.folders_added_to.isdisjoint(two.removed_folders)
            or not two.files.keys().isdisjoint(one.folders_added_to)
            for one, two in ((self, other), (other, self))
        )


class Size(NamedTuple):
    """Of a diff, as `git diff --stat` counts it."""

    files: int = 0
    insertions: int = 0
    deletions: int = 0
    paths: tuple[bytes, ...] = ()
    """With both names of a renamed file."""


def changes_between(repository: Repository, pairs: Iterable[Pair]) -> dict[Pair, TreeChanges]:
    found = {pair: TreeChanges() for pair in pairs}
    if found:
        command = ("diff-tree", "-r", "-t", "-z", "--ignore-submodules=none", "--stdin")
        output = repository.run(*command, input=_script(found), variables=NO_INDEX).stdout
        fields = iter(os.fsdecode(output).split("\0"))
        for pair, header in _records(found, fields):
            path, change = next(fields), parse_difference(header)
            if (change.old or change.new or [""])[0] != _FOLDER_MODE:
                found[pair].files[path] = change
            elif not change.new:
                found[pair].removed_folders.add(path)
    return found


def sizes_between(repository: Repository, pairs: Iterable[Pair]) -> dict[Pair, Size]:
    rows: dict[Pair, list[tuple[int, int, list[str]]]] = {pair: [] for pair in pairs}
    if rows:
        options = ("-z", "--numstat", "--ignore-submodules=none", "--stdin")
        output = run_diff(repository, *options, input=_script(rows)).stdout
        fields = iter(os.fsdecode(output).split("\0"))
        for pair, header in _records(rows, fields):
            *counts, path = header.split("\t", 2)
            more, fewer = (0 if each == "-" else int(each) for each in counts)
            rows[pair].append((more, fewer, [path] if path else [next(fields), next(fields)]))
    return {
        pair: Size(
            len(files),
            sum(more for more, _, _ in files),
            sum(fewer for _, fewer, _ in files),
            tuple(os.fsencode(path) for _, _, paths in files for path in paths),
        )
        for pair, files in rows.items()
    }


def folders_of(paths: Iterable[str]) -> set[str]:
    """Every folder above one of the paths, but the top."""
    folders = set()
    for path in paths:
        while (path := posixpath.dirname(path)) and path not in folders:
            folders.add(path)
    return folders


def _script(pairs: Iterable[Pair]) -> bytes:
    return "".join(f"{old} {new}\n" for old, new in pairs).encode()


def _records(pairs: Collection[Pair], fields: Iterator[str]) -> Iterator[tuple[Pair, str]]:
    """The first field of each record, with its pair. The caller takes the record's other fields.

    Git repeats each line of the script before that pair's records.
    """
    upcoming = list(pairs)[::-1]
    pair = upcoming[-1]
    for field in fields:
        start = 0
        while upcoming and field.startswith(line := "{} {}\n".format(*upcoming[-1]), start):
            pair, start = upcoming.pop(), start + len(line)
        if start < len(field):
            yield pair, field[start:]
