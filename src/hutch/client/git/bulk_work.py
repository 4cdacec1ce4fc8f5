"""What is pending in many branches, with the same few runs of git for all of them.

It covers branches that hold only steps and syncs, where the user has no uncommitted edit in their
files and nothing hangs on a rename. `FetchedBranch` judges every case, and gives the same answers.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from typing import NamedTuple

from hutch.client.git import plain_work
from hutch.client.git.bulk_diffs import Pair, TreeChanges, changes_between
from hutch.client.git.divergence import Divergence
from hutch.client.git.file_merges import FileMerger, Triple, Version
from hutch.client.git.repository import Repository
from hutch.client.git.snapshots import nul_terminated
from hutch.client.git.taken import Contested, Past, committed_versions, taken_versions
from hutch.client.git.trees import with_entries
from hutch.client.git.working_files import are_exactly


class Sides(NamedTuple):
    """A branch and HEAD, since their merge base."""

    divergence: Divergence
    own: TreeChanges
    users: TreeChanges
    written: dict[str, list[Version]]
    """What the steps made of each file, newest first. Syncs are left out."""
    was_given: bool
    """Whether there is a receipt for some of the work."""


class Verdict(NamedTuple):
    pending: Pair | None
    """The trees between which the pending work lies, if there is any."""
    conflicts: bool = False


def read_sides(
    repository: Repository,
    branches: Mapping[str, Divergence],
    head_tree: str,
    given: Collection[str],
) -> dict[str, Sides]:
    """Of the branches that have steps and a merge base."""
    branches = {env: each for env, each in branches.items() if each.steps and each.bases}
    pairs = {
        env: [
            (each.bases[0].tree, each.steps[0].commit.tree),
            (each.bases[0].tree, head_tree),
            *((step.parent.tree, step.commit.tree) for step in each.steps if not step.is_sync),
        ]
        for env, each in branches.items()
    }
    changes = changes_between(repository, (pair for each in pairs.values() for pair in each))
    found = {}
    for env, divergence in branches.items():
        own, users, *steps = (changes[pair] for pair in pairs[env])
        written = defaultdict[str, list[Version]](list)
        for step in steps:
            for path, each in step.files.items():
                written[path].append(each.new)
        found[env] = Sides(divergence, own, users, written, env in given)
    return found


def judge(repository: Repository, branches: Mapping[str, Sides], head: str) -> dict[str, Verdict]:
    """The verdicts on those of the branches that this covers."""
    if plain_work.may_be_sparse(repository) or plain_work.has_filters(repository):
        return {}
    is_on_disk = cache(lambda path, version: are_exactly(repository, {path: version}))
    branches = {
        env: sides
        for env, sides in branches.items()
        if _is_covered(sides)
        if all(is_on_disk(path, _in_head(sides, path)) for path in sides.own.files)
    }
    merger = FileMerger(repository)
    files = _contested(repository, branches)
    taken, unclear = _taken(merger, branches, files, head)
    open_files = {key: (file.start, file.ours, file.theirs[0]) for key, file in files.items()}
    open_files = {key: triple for key, triple in open_files.items() if taken[key] != triple[2]}
    merged = merger.merged(open_files.values())
    unclear |= {key.env for key, (start, _, _) in open_files.items() if taken[key] != start}
    unclear |= _partly_taken(merger, open_files, merged)
    unclear |= _with_merge_drivers(repository, open_files)
    conflicting = {key.env for key, triple in open_files.items() if triple not in merged}

    verdicts = {}
    for env, (divergence, own, users, _, _) in branches.items():
        if env in unclear:
            continue
        both = (path for path in own.files if path in users.files)
        has = {path: own.files[path].new for path in both if _Key(env, path) not in open_files}
        if len(has) == len(own.files):
            verdicts[env] = Verdict(None)
        elif not own.may_clash_with(users):
            old = with_entries(repository, divergence.bases[0].tree, has)
            verdicts[env] = Verdict((old, divergence.steps[0].commit.tree), env in conflicting)
    return verdicts


class _Key(NamedTuple):
    env: str
    path: str


def _in_head(sides: Sides, path: str) -> Version:
    return each.new if (each := sides.users.files.get(path)) else sides.own.files[path].old


def _is_covered(sides: Sides) -> bool:
    divergence, own, users, written, was_given = sides
    if divergence.has_others or len(divergence.bases) != 1:
        return False
    undone = written.keys() - own.files.keys()
    if undone and (was_given or not users.files.keys().isdisjoint(undone)):
        return False
    # The environment may have renamed what the user deleted or renamed.
    if not own.deleted.isdisjoint(users.deleted) and not own.added <= users.files.keys():
        return False
    for path, (start, newest) in own.files.items():
        if (ours := _in_head(sides, path)) not in (start, newest):
            versions = (ours, newest, *written.get(path, ()))
            if not all(each and each.mode.startswith("100") for each in versions):
                return False
            if not (start.mode.startswith("100") if start else not own.deleted):
                return False
    return True


def _contested(repository: Repository, branches: Mapping[str, Sides]) -> dict[_Key, Contested]:
    """The files that both sides have changed, and in different ways."""
    keys = [
        _Key(env, path)
        for env, sides in branches.items()
        for path, each in sides.own.files.items()
        if _in_head(sides, path) not in each
    ]
    syncs = {
        env: [(s.parent.tree, s.commit.tree) for s in branches[env].divergence.steps if s.is_sync]
        for env in {key.env for key in keys}
    }
    brought = changes_between(repository, (pair for each in syncs.values() for pair in each))
    files = {}
    for env, path in keys:
        sides = branches[env]
        start, newest = sides.own.files[path]
        synced = (each.new for pair in syncs[env] if (each := brought[pair].files.get(path)))
        versions = [*dict.fromkeys([newest, *sides.written.get(path, ()), *synced])]
        files[_Key(env, path)] = Contested(start, _in_head(sides, path), versions)
    return files


def _taken(
    merger: FileMerger, branches: Mapping[str, Sides], files: Mapping[_Key, Contested], head: str
) -> tuple[dict[_Key, Version], set[str]]:
    """The version of each file that the user has, and the branches where a receipt may differ."""
    unclear = {key.env for key, file in files.items() if None in file.theirs}

    def past_of(keys: Collection[_Key]) -> dict[_Key, Past]:
        unclear.update(key.env for key in keys if branches[key.env].was_given)
        by_base = defaultdict[str, list[_Key]](list)
        for key in keys:
            by_base[branches[key.env].divergence.bases[0].id].append(key)
        past: dict[_Key, Past] = {}
        for base, chosen in by_base.items():
            paths = {key.path for key in chosen}
            versions = committed_versions(merger.repository, head, [base], paths)
            past |= {key: Past(versions[key.path]) for key in chosen}
        return past

    return taken_versions(merger, files, past_of), unclear


def _partly_taken(
    merger: FileMerger, files: Mapping[_Key, Triple], merged: Mapping[Triple, Version]
) -> set[str]:
    """The branches with a file of which the user has some hunks: see `with_taken_hunks`."""
    undoing = {key: (merged[it], it[2], it[1]) for key, it in files.items() if it in merged}
    undone = merger.merged(undoing.values())
    return {
        key.env
        for key, triple in undoing.items()
        if triple in undone and undone[triple] not in (files[key][0], files[key][2])
    }


def _with_merge_drivers(repository: Repository, keys: Iterable[_Key]) -> set[str]:
    """A merge of single files knows no names, so it does not obey the `merge` attribute."""
    if not (paths := {key.path for key in keys}):
        return set()
    fields = repository.fields("check-attr", "--stdin", "-z", "merge", input=nul_terminated(paths))
    values = dict(zip(fields[::3], fields[2::3], strict=True))
    return {key.env for key in keys if values[key.path] != "unspecified"}
