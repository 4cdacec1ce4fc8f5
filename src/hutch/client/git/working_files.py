"""Reading some of the user's files and index entries, at a cost that follows their number."""

import hashlib
import os
import stat
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from hutch.client.git.file_merges import Version
from hutch.client.git.repository import Repository
from hutch.client.git.snapshots import nul_terminated, temporary_index
from hutch.client.git.trees import (
    EXECUTABLE_MODE,
    SUBMODULE_MODE,
    Entry,
    as_pathspecs,
    entries_at,
    with_entries,
)

_CHUNK = 1 << 18
_MANY_FILES = 500
_INDEX_BYTES_PER_FILE = 400
"""About five entries. Git goes through that many in less time than it takes to hash one file."""


class Staged(NamedTuple):
    entry: Entry
    skips_worktree: bool
    is_assumed_unchanged: bool


def staged_entries(
    repository: Repository, paths: Collection[str], index: Mapping[str, str] = {}
) -> dict[str, Staged]:
    """The index's entries for those of the paths that it has without a conflict."""
    if not (wanted := set(paths)):
        return {}
    pathspecs = as_pathspecs(wanted)
    listing = ("--literal-pathspecs", "ls-files", "-z", "-v", "--stage", "--", *pathspecs)
    found = {}
    for line in repository.fields(*listing, variables=index):
        header, _, path = line.partition("\t")
        if path in wanted and header.endswith(" 0"):
            tag, mode, oid, _ = header.split()
            found[path] = Staged(Entry(mode, oid), tag in "Ss", tag.islower())
    return found


def add_to_index(
    repository: Repository, index: Mapping[str, str], files: Mapping[str, Version]
) -> None:
    """Set entries without looking at the files. None removes one."""
    if not files:
        return
    absent = Entry("0", "0" * (64 if repository.algorithm == "sha256" else 40))
    script = (
        "{} {}\t{}".format(*entry or absent, path)
        for path, entry in sorted(files.items(), key=lambda item: item[1] is not None)
    )
    command = ("update-index", "-z", "--index-info")
    repository.run(*command, input=nul_terminated(script), variables=index)


def add_files(repository: Repository, index: Mapping[str, str], paths: Collection[str]) -> None:
    """Read these files into an index."""
    if paths:
        add = ("-c", "core.safecrlf=false", "update-index", "--add", "--replace", "-z", "--stdin")
        repository.run(*add, input=nul_terminated(paths), variables=index)


def with_working_files(repository: Repository, tree: str, paths: Collection[str]) -> str:
    """A tree with the user's files at some paths, as they are now."""
    known, present = entries_at(repository, tree, paths), existing_files(repository, paths)
    # The index knows what the disk cannot: submodules, sparse files, and modes on some systems.
    absent = [path for path in paths if path not in present]
    has_modes = repository.settings.get("core.filemode") != "false"
    is_sparse = repository.is_set("core.sparsecheckout")
    unclear = [p for p in absent if known[p] or is_sparse or os.path.isdir(repository.root / p)]
    staged = staged_entries(repository, unclear if has_modes else paths)
    files: dict[str, Version] = dict.fromkeys(absent)
    for path, (entry, skips_worktree, _) in staged.items():
        if path in files and (skips_worktree or entry.mode == SUBMODULE_MODE):
            files[path] = entry
    present = {path for path in present if not _is_exactly(repository, path, known[path])}
    if present:
        with temporary_index(repository) as index:
            seeds = {p: staged[p].entry if p in staged else known[p] for p in present}
            add_to_index(repository, index, {p: each for p, each in seeds.items() if each})
            add_files(repository, index, present)
            files |= {p: e.entry for p, e in staged_entries(repository, present, index).items()}
    return with_entries(repository, tree, {p: e for p, e in files.items() if e != known[p]})


def are_exactly(repository: Repository, files: Mapping[str, Version]) -> bool:
    """Whether the user's files are these. At a path with None there is nothing.

    A file that git converts, as for its line ends, may count as different.
    """
    if len(files) >= _MANY_FILES:
        clean = _clean_in_index(repository, files)
        files = {path: entry for path, entry in files.items() if path not in clean}
    present = existing_files(repository, [path for path, entry in files.items() if entry])
    return all(
        path in present and _is_exactly(repository, path, entry)
        if entry
        else not os.path.lexists(f"{repository.root}/{path}")
        for path, entry in files.items()
    )


def _clean_in_index(repository: Repository, files: Mapping[str, Version]) -> set[str]:
    """Those that the index has, and knows to be unchanged. None if asking would take too long."""
    try:
        if (repository.git_folder / "index").stat().st_size > _INDEX_BYTES_PER_FILE * len(files):
            return set()
    except FileNotFoundError:
        return set()
    # The tag H leaves out conflicts, and the files that git is told not to look at.
    listed = set(repository.fields("ls-files", "-z", "-v", "--stage"))
    edited = repository.fields("diff-files", "-z", "--name-only", "--ignore-submodules")
    return {
        path
        for path, entry in files.items()
        if entry
        and entry.mode != SUBMODULE_MODE
        and f"H {entry.mode} {entry.oid} 0\t{path}" in listed
    }.difference(edited)


def _is_exactly(repository: Repository, path: str, entry: Version) -> bool:
    """Whether a file has the very bytes and mode of an entry, which saves asking git."""
    status = os.lstat(file := f"{repository.root}/{path}")
    mode = EXECUTABLE_MODE if status.st_mode & stat.S_IXUSR else "100644"
    if not (entry and entry.mode == mode and stat.S_ISREG(status.st_mode)):
        return False
    digest = hashlib.new(repository.algorithm, b"blob %d\0" % status.st_size)
    with suppress(OSError), open(file, "rb", buffering=0) as contents:
        while chunk := contents.read(min(status.st_size + 1, _CHUNK)):
            digest.update(chunk)
    return digest.hexdigest() == entry.oid


def existing_files(repository: Repository, paths: Collection[str]) -> set[str]:
    """The paths that are a file or a link, and are not reached through a link."""

    @cache
    def is_direct(folder: str) -> bool:
        return os.path.realpath(folder) == folder

    def is_file(path: str) -> bool:
        folder, name = os.path.split(full_path := os.path.join(repository.root, path))
        try:
            mode = os.lstat(full_path).st_mode
        except OSError:
            return False
        is_named = name not in ("", ".", "..")
        return is_named and is_direct(folder) and (stat.S_ISREG(mode) or stat.S_ISLNK(mode))

    return set(filter(is_file, paths))
