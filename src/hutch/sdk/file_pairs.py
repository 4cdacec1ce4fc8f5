"""A diff as a reader goes through it: file by file, with a renamed file as one."""

import os
from typing import Literal, NamedTuple

from msgspec.structs import replace

from hutch.client.git.hunks import parse_hunks, read_hunks, stored_contents
from hutch.client.git.trees import Difference, run_diff
from hutch.core.comments import Side
from hutch.core.hunks import Hunk
from hutch.core.text import path_text
from hutch.sdk.diffs import Diff

_RENAME_LIMIT = "-l100"
"""With more candidates, git pairs only files that have the same contents or the same name."""


class FilePair(NamedTuple):
    path: str
    old_path: str | None
    """Set if the file was renamed."""
    change: Literal["added", "modified", "deleted", "renamed"]
    version: str
    """Differs whenever the new file's contents or mode do."""


def file_pairs(diff: Diff) -> list[FilePair]:
    """Folder by folder. Reads no file, unless some were added and others deleted."""
    changed = diff._changed
    may_have_renames = {"added", "deleted"} <= {each.kind for each in changed.values()}
    new_names = _new_names(diff) if may_have_renames else {}
    old_names = {new: path_text(old) for old, new in new_names.items()}
    return [
        FilePair(
            path_text(path),
            old_names.get(path),
            "renamed" if path in old_names else each.kind,
            f"{each.new.mode[2:]}{each.new.oid[:16]}" if each.new else "deleted",
        )
        for path, each in sorted(changed.items(), key=lambda it: it[0].split("/")[:-1])
        if path not in new_names
    ]


def unshown_files(diff: Diff, shown: Diff) -> list[str]:
    """The files that `diff` changes, and that `shown` does not change in the same way."""
    return [path_text(path) for path, it in diff._changed.items() if shown._changed.get(path) != it]


def hunks_of(diff: Diff, pair: FilePair) -> list[Hunk]:
    """Those of a renamed file have no ids, since it can only be applied whole."""
    if pair.old_path is None:
        return diff.hunks(pair.path)
    old, new = diff._changed_file(pair.old_path)[1].old, diff._changed_file(pair.path)[1].new
    assert old and new
    repository = diff._repository
    # Git is asked about the new path alone, so that only the sizes, the mode and the kind count.
    found = read_hunks(repository, diff._trees(), pair.path, Difference(old, new), whole=False)
    hunks = [each for each in found if each.kind != "lines"]
    if old.oid != new.oid and (edited := next((h for h in found if h.kind == "lines"), None)):
        options = ("--no-ext-diff", "--no-textconv", "--no-color", "--unified=3")
        patch = repository.run("diff", *options, old.oid, new.oid).stdout
        sizes = {"old_size": edited.old_size, "new_size": edited.new_size}
        hunks += [replace(each, **sizes) for each in parse_hunks(patch)]
    return [replace(each, id="", can_split=False) for each in hunks]


def contents_of(diff: Diff, pair: FilePair, side: Side) -> bytes:
    """What the hunks are made from: no filter runs. Empty if that side has no file."""
    if side == "new":
        return stored_contents(diff._repository, diff._changed_file(pair.path)[1].new)
    return stored_contents(diff._repository, diff._changed_file(pair.old_path or pair.path)[1].old)


def line_counts(diff: Diff) -> dict[str, tuple[int, int]]:
    """How many lines each text file gains and loses."""
    counts, fields = {}, iter(_fields(diff, "--numstat"))
    for field in fields:
        added, removed, path = field.split("\t", 2)
        if not path:
            _, path = next(fields), next(fields)
        if added.isdigit():
            counts[path_text(path)] = int(added), int(removed)
    return counts


def _new_names(diff: Diff) -> dict[str, str]:
    fields = _fields(diff, "--diff-filter=R", "--name-status")
    return dict(zip(fields[1::3], fields[2::3], strict=True))


def _fields(diff: Diff, *options: str) -> list[str]:
    done = run_diff(diff._repository, "-z", _RENAME_LIMIT, *options, *diff._trees(), "--")
    return os.fsdecode(done.stdout).split("\0")[:-1]
