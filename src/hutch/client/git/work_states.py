"""Whether the work of each of many environments is pending, for a listing.

A result is kept on disk with all that it was worked out from, and counts only while that holds.
"""

import hashlib
import os
import posixpath
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import msgspec

from hutch.client.git import plain_work, upstream
from hutch.client.git.command import GitFailed
from hutch.client.git.fetched_branch import FetchedBranch
from hutch.client.git.ref_stamps import take_stamp
from hutch.client.git.refs import APPLIED
from hutch.client.git.repository import Repository
from hutch.client.git.trees import differences, merge_trees, read_trees_of, tree_of
from hutch.core.environments import Base, Work
from hutch.util.files import write_atomically

_MEMOS = "hutch/work-states"
_CLOCK_TICK_NS = 20_000_000
"""A file that changed so recently can change again and keep its times."""


class Tip(NamedTuple):
    commit: str
    base: Base


class _Result(NamedTuple):
    work: Work
    paths: Collection[str]
    """The user's files that it depends on."""


class _Memo(msgspec.Struct, frozen=True, array_like=True):
    work: Work
    paths: list[bytes]
    stamp: bytes


def work_states(repository: Repository, tips: Mapping[str, Tip]) -> dict[str, Work]:
    """The state of each environment's work. One whose commits git cannot read is left out."""
    started, head = time.time_ns(), repository.resolve("HEAD")
    shared = _repository_stamp(repository, head)
    top = os.fsencode(repository.root)
    status = cache(lambda path: _status(b"%b/%b" % (top, path)))

    def stamp(env: str, paths: list[bytes]) -> bytes:
        return _digest(shared, tips[env], *map(status, paths))

    known = _read(repository)
    memos = {e: m for e, m in known.items() if e in tips and m.stamp == stamp(e, m.paths)}
    states = {env: memo.work for env, memo in memos.items()}
    results = _work_out(repository, {e: tip for e, tip in tips.items() if e not in memos}, head)
    for env, (work, paths) in results.items():
        states[env], watched = work, _with_attributes(paths)
        if all(status(path).changed < started - _CLOCK_TICK_NS for path in watched):
            memos[env] = _Memo(work, watched, stamp(env, watched))
    if memos != known:
        with suppress(OSError):
            write_atomically(repository.common_folder / _MEMOS, msgspec.msgpack.encode(memos))
    return states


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


def _work_out(
    repository: Repository, tips: Mapping[str, Tip], head: str | None
) -> dict[str, _Result]:
    results = {e: _Result("empty", ()) for e, tip in tips.items() if tip.commit == tip.base.start}
    tips = {env: tip for env, tip in tips.items() if env not in results}
    with suppress(GitFailed):
        results |= _plain_results(repository, tips, head) if head and tips else {}
    for env, (commit, base) in tips.items():
        if env not in results:
            with suppress(GitFailed):
                branch = FetchedBranch(repository, env, base, commit, head)
                results[env] = _Result(work_of(branch), branch.touched_paths())
    return results


def _plain_results(
    repository: Repository, tips: Mapping[str, Tip], head: str
) -> dict[str, _Result]:
    """Git runs a few times for all of them, and once more for each commit that they start from."""
    starts = {tip.base.start for tip in tips.values()}
    revisions = "".join(f"{each}\n" for each in (*starts, f"^{head}")).encode()
    lacking = set(repository.git("rev-list", "--stdin", "--", input=revisions).split())
    bases = {commit: base for commit, base in tips.values() if base.start not in lacking}
    lines = plain_work.read_lines(repository, bases, head)
    read_trees_of(repository, [*lines, *starts])
    listing = ("rev-list", "--no-walk", "--merges", "--stdin")
    merged = "".join(f"{tip}\n" for tip, line in lines.items() if not line.touched).encode()
    merges = repository.git(*listing, input=merged).split() if merged else []
    moved_since = cache(lambda origin: differences(repository, origin, head))
    results = {}
    for env, tip in tips.items():
        if not (line := lines.get(tip.commit)):
            continue
        moved = moved_since(line.origin) if line.touched else {}
        if (taken := plain_work.taken_files(repository, line, moved)) is None:
            continue
        if all(each.old == each.new or path in taken for path, each in line.touched.items()):
            is_empty = tree_of(repository, tip.commit) == tree_of(repository, tip.base.start)
            work: Work = "empty" if is_empty else "merged"
            if not line.touched and tip.commit in merges:
                work = _without_pending(repository, tip)
            results[env] = _Result(work, line.touched)
        elif plain_work.merges_cleanly(line, moved):
            results[env] = _Result("pending", line.touched)
    return results


def _without_pending(repository: Repository, tip: Tip) -> Work:
    if tree_of(repository, tip.commit) == tree_of(repository, tip.base.start):
        return "empty"
    steps = upstream.step_commits(repository, tip.commit, tip.base.start)
    has_only_synced = all(
        step.synced and not upstream.is_migration(repository, step.commit) for step in steps
    )
    return "empty" if has_only_synced else "merged"


def _with_attributes(paths: Collection[str]) -> list[bytes]:
    watched, folders = set(paths), set()
    for path in paths:
        while path and (path := posixpath.dirname(path)) not in folders:
            folders.add(path)
    watched |= {posixpath.join(folder, ".gitattributes") for folder in folders}
    return sorted(map(os.fsencode, watched))


def _repository_stamp(repository: Repository, head: str | None) -> bytes:
    """Besides the user's files, this is what `FetchedBranch` reads that no object id fixes."""
    own, common = repository.git_folder, repository.common_folder
    places = (own / "HEAD", own / "index", own / "logs/HEAD", common / "info/attributes")
    statuses = map(_status, map(os.fsencode, (*places, common / APPLIED, common / "shallow")))
    return _digest(head, repository.settings, take_stamp(repository), *statuses)


class _Status(NamedTuple):
    inode: int = 0
    size: int = 0
    changed: int = 0


def _status(path: bytes) -> _Status:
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
