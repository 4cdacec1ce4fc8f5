"""Which version of each of an environment's files the user has, judged by content.

A squash, a cherry-pick or an apply leaves no trace in git's graph, and a reset or a revert can
undo it at any time. So the user's files, and their history, are compared with the environment's.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from hutch.client.git.file_merges import FileMerger, Version, merged_versions
from hutch.client.git.repository import Repository
from hutch.client.git.trees import as_pathspecs, changes_in, differences, with_entries

_MAX_MERGED = 12
"""So many versions of a file are merged on each side. Older ones count only if they are equal."""

Key = TypeVar("Key")
"""Names a file, usually by its path."""


class Contested(NamedTuple):
    """A file that both sides have changed."""

    start: Version
    ours: Version
    theirs: Sequence[Version]
    """The environment's versions, newest first."""


class Past(NamedTuple):
    """What the user had of a file before."""

    versions: Sequence[Version]
    """Newest first."""
    reworked: Mapping[Version, Version] = {}
    """For a version that the user made out of one of the environment's, that one."""


def taken_versions(
    merger: FileMerger,
    files: Mapping[Key, Contested],
    past_of: Callable[[Collection[Key]], Mapping[Key, Past]],
) -> dict[Key, Version]:
    """The newest version that the user has, or has built on. Without one, the file's start."""
    now = _judge(merger, files, {path: [file.ours] for path, file in files.items()})
    taken = {path: verdicts[0].version for path, verdicts in now.items()}
    if not (unclear := [path for path in files if now[path][0].conflicts]):
        return taken
    # A conflict means that the user changed the same lines, either instead or afterwards.
    past = past_of(unclear)
    earlier = {path: _without_undone([files[path].ours, *past[path].versions]) for path in unclear}
    for path, verdicts in _judge(merger, files, earlier).items():
        changed = [each for each in files[path].theirs if each != files[path].start]
        for ours, (version, conflicts) in zip(earlier[path], verdicts, strict=True):
            candidates = (taken[path], version, past[path].reworked.get(ours, version))
            taken[path] = next((each for each in changed if each in candidates), files[path].start)
            if not conflicts:
                break
    return taken


def committed_versions(
    repository: Repository, head: str, known: Iterable[str], paths: Collection[str]
) -> dict[str, list[Version]]:
    """Each file's versions in the commits of `head` that `known` lack, newest first."""
    pathspecs = as_pathspecs(paths)
    listing = ("--literal-pathspecs", "rev-list", "--topo-order", head, "--not", *known)
    commits = repository.git(*listing, "--", *pathspecs).split()
    versions: dict[str, list[Version]] = {path: [] for path in paths}
    before: dict[str, Version] = {}
    for path, changed in changes_in(repository, commits, pathspecs):
        if path in versions:
            versions[path].append(changed.new)
            before[path] = changed.old
    for path, version in before.items():
        versions[path].append(version)
    return versions


def with_taken_hunks(repository: Repository, base: str, ours: str, theirs: str) -> str:
    """The base, plus those hunks of their change that `ours` has in files which it has in part."""
    pending = differences(repository, base, theirs)
    edits = differences(repository, base, ours) if pending else {}
    files = {p: (each.old, edits[p].new, each.new) for p, each in pending.items() if p in edits}
    merged = merged_versions(repository, files.values())
    # What a merge would add to our file is taken back out of theirs.
    undoing = {p: (merged[each], each[2], each[1]) for p, each in files.items() if each in merged}
    undone = merged_versions(repository, undoing.values())
    moved = {p: undone[each] for p, each in undoing.items() if each in undone}
    return with_entries(repository, base, {p: e for p, e in moved.items() if e != files[p][2]})


class _Verdict(NamedTuple):
    version: Version
    """The newest of the environment's versions that the user's contains."""
    conflicts: bool
    """Whether the rest of the environment's change conflicts with it."""


def _judge(
    merger: FileMerger, files: Mapping[Key, Contested], ours: Mapping[Key, Sequence[Version]]
) -> dict[Key, list[_Verdict]]:
    first = merger.outcomes(
        (
            (files[path].start, mine, theirs)
            for path, versions in ours.items()
            for mine in versions[:_MAX_MERGED]
            if mine not in files[path].theirs
            for theirs in files[path].theirs[:_MAX_MERGED]
        ),
    )

    def contained(file: Contested, mine: Version) -> Version:
        if mine in file.theirs:
            return mine
        changed = (each for each in file.theirs if each != file.start)
        found = (each for each in changed if first.get((file.start, mine, each)) == "contained")
        return next(found, file.start)

    rests = {
        path: [(contained(files[path], mine), mine, files[path].theirs[0]) for mine in versions]
        for path, versions in ours.items()
    }
    wanted = (each for triples in rests.values() for each in triples[:_MAX_MERGED])
    known = first | merger.outcomes(wanted)
    return {
        path: [
            _Verdict(each[0], each[0] != each[1] and known.get(each, "conflict") == "conflict")
            for each in triples
        ]
        for path, triples in rests.items()
    }


def _without_undone(versions: Sequence[Version]) -> list[Version]:
    """Where a file went back to an earlier version, those in between no longer count."""
    oldest = {version: position for position, version in enumerate(versions)}
    kept, position = [], 0
    while position < len(versions):
        kept.append(versions[position])
        position = oldest[versions[position]] + 1
    return kept
