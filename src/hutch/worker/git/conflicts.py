"""Finding the conflicts that are still open inside an environment."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path

from hutch.core.file_views import is_binary
from hutch.core.text import path_text
from hutch.errors import Error
from hutch.wire.messages.git import OpenConflicts
from hutch.worker.git.bare import BareRepository
from hutch.worker.git.clone import Clone
from hutch.worker.git.ignores import AttributeRules
from hutch.worker.git.trees import FILE, PROGRAM, Entry

Stages = dict[bytes, dict[int, Entry]]
"""For each path in conflict, its versions: 1 is the common ancestor's, 2 ours and 3 theirs."""

_MARKER = re.compile(rb"^(?:<{7,}|>{7,}) ", re.MULTILINE)


def parse_stages(listing: bytes) -> Stages:
    """From the output of `git ls-files --unmerged -z`."""
    stages: Stages = defaultdict(dict)
    for line in listing.split(b"\0")[:-1]:
        header, _, path = line.partition(b"\t")
        mode, oid, stage = header.split()
        stages[path][int(stage)] = Entry(mode, oid.decode())
    return stages


def write_stages(repository: BareRepository, index: Path, stages: Stages) -> None:
    """Put the conflicts into an index, in place of the files' entries."""
    script = []
    for path, versions in stages.items():
        absent = b"0" * len(next(iter(versions.values())).oid)
        script.append(b"0 %b\t%b\0" % (absent, path))
        for stage, (mode, oid) in versions.items():
            script.append(b"%b %b %d\t%b\0" % (mode, oid.encode(), stage, path))
    if script:
        command, variables = ("update-index", "-z", "--index-info"), {"GIT_INDEX_FILE": str(index)}
        repository.run(*command, input=b"".join(script), variables=variables)


def has_markers(contents: bytes) -> bool:
    return bool(_MARKER.search(contents))


def may_conflict(clone: Clone, has_changed_files: bool) -> bool:
    """After git has run. It spares `git status`, `git add` and `git commit` a look at the index."""
    return has_changed_files or clone.git.is_rebasing or bool(clone.git.find("MERGE_MSG"))


def open_conflicts(clone: Clone, tree: str) -> OpenConflicts:
    """`tree` holds the environment's files as they are."""
    git = clone.git
    todo = git.read("rebase-merge/git-rebase-todo").split("\n")
    has_more = any(line.strip() and not line.startswith("#") for line in todo)
    is_unfinished = has_more or git.read("rebase-apply/next") != git.read("rebase-apply/last")
    marked, unmarked = still_open(clone, tree, unmerged(clone))
    return OpenConflicts(marked=marked, unmarked=unmarked, is_rebasing=is_unfinished)


def still_open(clone: Clone, tree: str, stages: Stages) -> tuple[list[str], list[str]]:
    """The paths with markers, and those in a conflict that leaves none.

    Changing a file resolves its conflict without `git add`, which file tools cannot run.
    """
    store, marked, unmarked = clone.store, [], []

    def contents(entry: Entry | None) -> bytes:
        return store.objects.read(entry.oid) if entry and entry.mode in (FILE, PROGRAM) else b""

    find = partial(store.trees.find, tree)
    attributes = AttributeRules(lambda path: contents(find(path)))
    for path, versions in stages.items():
        if (entry := find(path)) is None:
            continue
        data = contents(entry)
        if has_markers(data):
            marked.append(path_text(path))
        elif entry == versions.get(2, versions.get(3)) and (
            {2, 3} - versions.keys()
            or any(each.mode not in (FILE, PROGRAM) for each in versions.values())
            or attributes.of(path).get(b"merge") in (False, b"binary")
            or is_binary(data)
            or any(_is_binary_blob(clone, each.oid) for each in versions.values())
        ):
            unmarked.append(path_text(path))
    return marked, unmarked


def _is_binary_blob(clone: Clone, oid: str) -> bool:
    objects = clone.store.objects
    return objects.has(oid) and is_binary(objects.read(oid))


def unmerged(clone: Clone) -> Stages:
    git = clone.git
    index, original = git.find("index"), clone.original.find("index")
    if index is None or (original and index.source == original.source):
        return {}
    with clone.layers.draft() as folder:
        scratch = BareRepository(folder)
        scratch.create(clone.store.objects.algorithm)
        git.copy_index(folder)
        try:
            return parse_stages(scratch.run("ls-files", "--unmerged", "-z"))
        except Error:
            return {}  # Git inside cannot read it either, so it holds no conflict to resolve.
