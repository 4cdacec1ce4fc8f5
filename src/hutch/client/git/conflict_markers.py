"""Conflict markers in an environment's work."""

import re
from collections.abc import Iterable

from hutch.client.git.repository import Repository
from hutch.client.git.trees import differences
from hutch.core.conflicts import conflict_list
from hutch.core.records import Step, StepKind
from hutch.core.text import path_text
from hutch.errors import Conflict
from hutch.wire.messages.git import OpenConflicts

# Valid for Python and for git. The attribute `conflict-marker-size` makes them longer.
_MARKER = "^(<{7,}|>{7,}) "


def newly_marked(repository: Repository, old: str, new: str) -> list[str]:
    """The files of both trees that have more markers in the new one."""
    search = ("diff-tree", "-r", "-z", "--name-only", "--diff-filter=M", f"-G{_MARKER}")
    if not (paths := repository.fields(*search, old, new, "--")):
        return []

    def count(oid: str) -> int:
        contents = repository.run("cat-file", "blob", oid).stdout
        return len(re.findall(_MARKER.encode(), contents, re.MULTILINE))

    return [
        path
        for path, (before, after) in differences(repository, old, new).items()
        if path in paths and before and after and count(after.oid) > count(before.oid)
    ]


def require_resolved(env: str, marked: list[str], steps: Iterable[Step]) -> None:
    """Only a sync's conflicts count: a test or a manual may hold markers on purpose."""
    if not marked:
        return
    conflicts = {
        path
        for step in steps
        if step.kind == StepKind.SYNC
        for path in step.details.get("conflicts", ())
    }
    if unresolved := [path for path in marked if path_text(path) in conflicts]:
        require_none_open(env, OpenConflicts(marked=[*map(path_text, unresolved)]))


def require_none_open(env: str, conflicts: OpenConflicts, *, checking: bool = False) -> None:
    unchanged = "" if checking else "Nothing was changed. "
    where = f"in `hutch terminal {env}`, or have the agent do it"
    if conflicts.unmarked:
        raise Conflict(
            f"{env} has open conflicts in {conflict_list(conflicts.unmarked, conflicts.marked)}",
            hint=f"{unchanged}Resolve them {where}. For a file without markers, choose a"
            " side with `git checkout --ours` or `--theirs` and `git add` it, or `git rm` it.",
        )
    if conflicts.is_rebasing:
        raise Conflict(
            f"{env} is in the middle of a rebase, so its files lack some of its commits",
            hint=f"{unchanged}Run `git rebase --continue` or `--abort` {where}.",
        )
    if conflicts.marked:
        other_ways = (
            f"; or run `hutch apply {env}` and resolve them in your checkout."
            " --allow-markers commits them as they are."
        )
        raise Conflict(
            f"{env} still has conflict markers in {conflict_list([], conflicts.marked)}",
            hint=f"{unchanged}Resolve them {where}, and try again{'.' if checking else other_ways}",
        )
