"""The state of the work in each of many environments, for a listing.

A result is kept on disk with all that it was worked out from, and counts only while that holds.
It outlasts commits of the user's that have nothing to do with its files.
"""

import hashlib
import os
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import cache, cached_property
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from hutch.client.git import bulk_work, plain_work, receipts, upstream
from hutch.client.git.bulk_diffs import (
    Pair,
    Size,
    TreeChanges,
    changes_between,
    folders_of,
    sizes_between,
)
from hutch.client.git.bulk_work import Sides
from hutch.client.git.command import GitFailed
from hutch.client.git.divergence import Divergence, commits_since, divergences
from hutch.client.git.fetched_branch import FetchedBranch
from hutch.client.git.refs import BRANCHES, applied_ref
from hutch.client.git.repository import Repository
from hutch.client.git.taken import with_taken_hunks
from hutch.client.git.trees import entries_at, merge_trees, read_trees_of, tree_of
from hutch.client.git.working_files import are_exactly
from hutch.core.environments import Base, Work
from hutch.util.files import write_atomically

_MEMOS = "hutch/work-states"
_CLOCK_TICK_NS = 20_000_000
"""A file that changed so recently can change again and keep its times."""


class Tip(NamedTuple):
    commit: str
    base: Base


class WorkState(NamedTuple):
    work: Work
    behind: int
    """How many of HEAD's commits the environment lacks."""
    size: Size
    """Of the pending diff."""


class _Reach(msgspec.Struct, frozen=True, array_like=True):
    """What a new commit must leave alone for a result to outlast it."""

    roots: list[str]
    paths: list[bytes] = []
    removed_folders: list[bytes] = []
    hangs_on_renames: bool = False


class _Memo(msgspec.Struct, frozen=True, array_like=True):
    work: Work
    behind: int
    head: str | None
    steps: list[str]
    reach: _Reach | None
    """None if any commit may change the result."""
    files: list[bytes] = []
    """The user's files that it depends on."""
    reads_index: bool = False
    reads_refs: bool = False
    pending: Pair | None = None
    size: Size = Size()
    stamp: bytes = b""


def work_states(
    repository: Repository, tips: Mapping[str, Tip], others: Collection[str] = ()
) -> dict[str, WorkState]:
    """The state of each environment's work. One whose commits git cannot read is left out.

    `others` are environments that still exist, whose results are kept for a later listing.
    """
    inputs, known = _Inputs(repository), _read(repository)
    memos = {e: m for e, m in known.items() if e in tips and m.stamp == inputs.stamp(e, tips[e], m)}
    memos = _carried_over(repository, memos, inputs.head)
    fresh = _work_out_each(
        inputs, {env: tip for env, tip in tips.items() if env not in memos}, known
    )
    for env, memo in fresh.items():
        stamp = inputs.stamp(env, tips[env], memo) if inputs.is_settled(memo) else b""
        memos[env] = replace(memo, stamp=stamp)
    kept = {env: known[env] for env in others if env in known and env not in tips} | memos
    if kept != known:
        with suppress(OSError):
            write_atomically(repository.common_folder / _MEMOS, msgspec.msgpack.encode(kept))
    return {env: WorkState(memo.work, memo.behind, memo.size) for env, memo in memos.items()}


def work_of(branch: FetchedBranch) -> Work:
    """`conflict` means that the work conflicts with the user's commits."""
    repository = branch.repository
    if branch.working_base == branch.stored_tree:
        return _without_pending(repository, Tip(branch.tip, branch.base))
    head = tree_of(repository, branch.head)
    merged = merge_trees(repository, branch.head_base, head, branch.stored_tree)
    # Work that builds on uncommitted lines conflicts only until the user commits those.
    if merged.conflicts and branch.includes_uncommitted:
        merged = merge_trees(
            repository, branch.working_base, branch.working_tree, branch.stored_tree
        )
    return "conflict" if merged.conflicts else "pending"


class _Status(NamedTuple):
    inode: int = 0
    size: int = 0
    changed: int = 0


class _Inputs:
    """What `FetchedBranch` reads that no object id fixes, as of one listing."""

    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        self._started, self._top = time.time_ns(), os.fsencode(repository.root)
        self._file = cache(lambda path: _status(b"%b/%b" % (self._top, path)))
        self.head = repository.resolve("HEAD")
        own, common = repository.git_folder, repository.common_folder
        self._index = _status(own / "index"), _status(own / "logs/HEAD")
        self._receipts = receipts.last_steps(repository)
        places = (common / "info/attributes", common / "shallow", own / "info/sparse-checkout")
        self._shared = _digest(self._top, repository.settings, *map(_status, places))

    def receipts_for(self, env: str, steps: Collection[str]) -> list[receipts.Receipt]:
        own = applied_ref(env)
        return [it for it in self._receipts if it.ref == own or it.last_step in steps]

    def stamp(self, env: str, tip: Tip, memo: _Memo) -> bytes:
        return _digest(
            self._shared,
            tip,
            [each.commit for each in self.receipts_for(env, memo.steps)],
            memo.reads_index and self._index,
            memo.reads_refs and self._refs,
            *map(self._file, memo.files),
        )

    def is_settled(self, memo: _Memo) -> bool:
        newest = max((self._file(path).changed for path in memo.files), default=0)
        return newest < self._started - _CLOCK_TICK_NS

    @cached_property
    def _refs(self) -> bytes:
        """All but the current branch, which `head` stands for."""
        branch = self.repository.branch()
        refs = self.repository.refs("refs/heads", "refs/remotes", "refs/tags")
        refs.pop(f"refs/heads/{branch}", None)
        return _digest(branch, sorted(it for it in refs.items() if not it[0].startswith(BRANCHES)))


def _carried_over(
    repository: Repository, memos: Mapping[str, _Memo], head: str | None
) -> dict[str, _Memo]:
    """Those of the results that hold for `head`."""

    @cache
    def since(old: str | None) -> tuple[set[str], TreeChanges] | None:
        if not (old and head) or (commits := commits_since(repository, old, head)) is None:
            return None
        read_trees_of(repository, (old, head))
        pair = tree_of(repository, old), tree_of(repository, head)
        return commits, changes_between(repository, [pair])[pair]

    kept = {}
    for env, memo in memos.items():
        if memo.head == head:
            kept[env] = memo
        elif memo.reach and (new := since(memo.head)) and _is_beyond(memo.reach, *new):
            kept[env] = replace(memo, head=head, behind=memo.behind + len(new[0]))
    return kept


def _is_beyond(reach: _Reach, commits: set[str], changes: TreeChanges) -> bool:
    paths = set(map(os.fsdecode, reach.paths))
    folders = folders_of(paths)
    return (
        commits.isdisjoint(reach.roots)
        and changes.files.keys().isdisjoint(paths | folders)
        and changes.removed_folders.isdisjoint(folders)
        and changes.folders_added_to.isdisjoint({*paths, *map(os.fsdecode, reach.removed_folders)})
        and not (reach.hangs_on_renames and (changes.added or changes.deleted))
    )


def _work_out_each(
    inputs: _Inputs, tips: Mapping[str, Tip], known: Mapping[str, _Memo]
) -> dict[str, _Memo]:
    """If git fails, the environments are tried in halves, so that only the damaged ones fail."""
    with suppress(GitFailed):
        memos = _work_out(inputs, tips) if tips else {}
        # A size depends on attributes too, but rarely enough to wait for the next step.
        sizes = {memo.pending: memo.size for memo in known.values() if memo.pending}
        unknown = {memo.pending for memo in memos.values() if memo.pending} - sizes.keys()
        sizes |= sizes_between(inputs.repository, unknown)
        return {e: replace(m, size=sizes[m.pending]) if m.pending else m for e, m in memos.items()}
    items = list(tips.items())
    halves = (items[::2], items[1::2]) if len(items) > 1 else ()
    return {e: m for half in halves for e, m in _work_out_each(inputs, dict(half), known).items()}


def _work_out(inputs: _Inputs, tips: Mapping[str, Tip]) -> dict[str, _Memo]:
    repository, head = inputs.repository, inputs.head
    if head is None:
        return {
            env: _judged_alone(inputs, env, tip, _Memo("empty", 0, None, [], None))
            for env, tip in tips.items()
        }
    found = divergences(repository, {(tip.base.start, tip.commit) for tip in tips.values()}, head)
    graphs = {env: found[tip.base.start, tip.commit] for env, tip in tips.items()}
    steps = {env: [step.commit.id for step in each.steps] for env, each in graphs.items()}
    given = {env for env in tips if inputs.receipts_for(env, steps[env])}
    branches = bulk_work.read_sides(repository, graphs, tree_of(repository, head), given)
    partial = {e for e in given if any(it.partial for it in inputs.receipts_for(e, steps[e]))}
    plain = {env: sides for env, sides in branches.items() if env not in partial}
    verdicts = bulk_work.judge(repository, plain, head)
    done = {env for env, each in graphs.items() if not (each.steps or each.has_others)}
    done |= {env for env, verdict in verdicts.items() if not verdict.pending}
    finished = _finished(repository, {env: tips[env] for env in done}, graphs)

    memos = {}
    for env, tip in tips.items():
        graph, sides = graphs[env], branches.get(env)
        memo = _Memo("empty", graph.behind, head, steps[env], _reach(graph, sides))
        if env in done:
            memo = replace(memo, work=finished[env])
        elif verdict := verdicts.get(env):
            work: Work = "conflict" if verdict.conflicts else "pending"
            memo = replace(memo, work=work, pending=verdict.pending)
        else:
            memo = _judged_alone(inputs, env, tip, replace(memo, reads_refs=graph.has_others))
        if sides and env in verdicts:
            memo = replace(memo, files=_with_attributes(sides.own.files))
        if env in given and memo.pending:  # Any commit may be the one that concludes a hand-over.
            memo = replace(memo, reach=None, reads_index=True)
        memos[env] = memo
    return memos


def _judged_alone(inputs: _Inputs, env: str, tip: Tip, memo: _Memo) -> _Memo:
    if tip.commit == tip.base.start:
        return memo
    repository = inputs.repository
    branch = FetchedBranch(repository, env, tip.base, tip.commit, inputs.head)
    work, paths, pending = work_of(branch), branch.touched_paths(), None
    if work in ("pending", "conflict"):
        new = branch.stored_tree
        pending = with_taken_hunks(repository, branch.working_base, branch.working_tree, new), new
    committed = entries_at(repository, tree_of(repository, inputs.head), paths)
    reads_index = plain_work.may_be_sparse(repository) or not are_exactly(repository, committed)
    files = _with_attributes(paths)
    return replace(memo, work=work, pending=pending, files=files, reads_index=reads_index)


def _reach(graph: Divergence, sides: Sides | None) -> _Reach | None:
    if not graph.steps:
        return _Reach(graph.roots)
    if sides is None or len(graph.bases) > 1:
        return None
    own, users = sides.own, sides.users
    paths = own.files.keys() | sides.written.keys()
    hangs = graph.has_others or own.may_clash_with(users) or not users.deleted.isdisjoint(paths)
    # One of the files that the user has added may be the new name of one of the environment's.
    paths |= users.added if hangs else set()
    return _Reach(graph.roots, _encoded(paths), _encoded(own.removed_folders), hangs)


def _finished(
    repository: Repository, tips: Mapping[str, Tip], graphs: Mapping[str, Divergence]
) -> dict[str, Work]:
    """`_without_pending` for many. It is called only where the graph leaves the answer open."""
    found: dict[str, Work] = {e: "empty" for e, tip in tips.items() if tip.commit == tip.base.start}
    if not (tips := {env: tip for env, tip in tips.items() if env not in found}):
        return found
    read_trees_of(repository, (c for tip in tips.values() for c in (tip.commit, tip.base.start)))
    commits = "".join(f"{tip.commit}\n" for tip in tips.values()).encode()
    merges = repository.git("rev-list", "--no-walk", "--merges", "--stdin", input=commits).split()
    for env, tip in tips.items():
        steps = graphs[env].steps
        has_worked = any(not s.is_sync or s.commit.subject == upstream.MIGRATION for s in steps)
        if tree_of(repository, tip.commit) == tree_of(repository, tip.base.start):
            found[env] = "empty"
        elif has_worked or tip.commit not in merges:
            found[env] = "merged"
        elif steps and steps[-1].parent.id == tip.base.start:
            found[env] = "empty"
        else:
            found[env] = _without_pending(repository, tip)
    return found


def _without_pending(repository: Repository, tip: Tip) -> Work:
    if tree_of(repository, tip.commit) == tree_of(repository, tip.base.start):
        return "empty"
    steps = upstream.step_commits(repository, tip.commit, tip.base.start)
    has_only_synced = all(
        step.synced and not upstream.is_migration(repository, step.commit) for step in steps
    )
    return "empty" if has_only_synced else "merged"


def _with_attributes(paths: Collection[str]) -> list[bytes]:
    attributes = (f"{folder}/.gitattributes" for folder in folders_of(paths))
    return _encoded({*paths, *attributes, ".gitattributes"}) if paths else []


def _encoded(paths: Iterable[str]) -> list[bytes]:
    return sorted(map(os.fsencode, paths))


def _status(path: bytes | os.PathLike[str]) -> _Status:
    try:
        status = os.lstat(path)
    except OSError:
        return _Status()
    return _Status(status.st_ino, status.st_size, status.st_ctime_ns)


def _digest(*values: object) -> bytes:
    return hashlib.blake2b(ascii(values).encode(), digest_size=16).digest()


def _read(repository: Repository) -> dict[str, _Memo]:
    with suppress(OSError, msgspec.DecodeError):
        contents = (repository.common_folder / _MEMOS).read_bytes()
        return msgspec.msgpack.decode(contents, type=dict[str, _Memo])
    return {}
