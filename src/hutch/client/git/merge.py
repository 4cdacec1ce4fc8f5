"""Bringing an environment's work into the user's checkout.

The result is worked out in memory first, for the commit, the index and the files. So the user's
uncommitted edits stay where they are, staged or not, and if they are in the way nothing changes.
"""

import os
import posixpath
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple, NoReturn

from msgspec import Struct

from hutch.client.git import commit as committing
from hutch.client.git.command import git_error
from hutch.client.git.refs import branch_ref
from hutch.client.git.repository import Repository
from hutch.client.git.snapshots import snapshot, spare_index
from hutch.client.git.trees import (
    Merged,
    differences,
    edited,
    merge_trees,
    preferring_ours,
    tree_of,
)
from hutch.client.git.work import Work
from hutch.core.records import FileChange
from hutch.core.text import one_line, path_text
from hutch.errors import Conflict

_UNFINISHED = {
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
}


class Taken(Struct, frozen=True):
    """What a merge or an apply did. With no files and no commit, it had been taken already."""

    files: list[FileChange] = []
    commit: str | None = None
    notes: list[str] = []
    """What the user should know, such as changes in the environment that git does not hold."""


class _Checkout(NamedTuple):
    """The user's checkout, as three trees."""

    head: str
    staged: str
    files: str
    files_index: dict[str, str]
    """Variables for an index that matches `files`."""


def merge(work: Work, message: str, *, squash: bool, hooks: bool) -> Taken:
    repository = work.repository
    with _examined(work) as now:
        since = work.taken_in(now.head)
        result = merge_trees(repository, since, now.head, work.tree)
        is_done = squash or work.mark or work.tip in (work.shared, work.base.start)
        if result == (now.head, []) and is_done:
            return Taken()
        if result.conflicts and squash:
            _leave_conflict(work, now, since, work.tree, result, message)
        if result.conflicts:
            _leave_merge_conflict(work, now, result, message, hooks)
        index, files = (
            merge_trees(repository, now.head, t, result.tree) for t in (now.staged, now.files)
        )
        if index.conflicts or files.conflicts:
            raise _in_the_way(work, {*index.conflicts, *files.conflicts})
        _check_room(work, now.files, files.tree)
        parents = [each for each in (work.head, None if squash else work.tip) if each]
        # Before any file changes, in case signing fails; but hooks look at the changed files.
        commit = None if hooks else committing.write(repository, result.tree, parents, message)
        _update(repository, now, index.tree, files.tree)
        work.set_mark(work.tree, is_clean=True)
        if commit is None:
            tree, message = committing.vetted(
                repository, result.tree, parents, message, squash=squash
            )
            commit = committing.write(repository, tree, parents, message)
        committing.advance(repository, work.head, commit, f"hutch merge {work.env}")
        if hooks:
            committing.announce(repository, squash=squash)
    return Taken(_listed(repository, now.head, result.tree), commit)


def apply(work: Work, paths: Collection[str] | None, message: str, *, hooks: bool) -> Taken:
    """`paths` are files that the work changes; None is all of them."""
    repository = work.repository
    with _examined(work) as now:
        since, wanted = work.taken_in(now.files), work.tree
        if paths is not None:
            changed = differences(repository, since, wanted)
            wanted = edited(repository, since, {p: changed[p].new for p in paths if p in changed})
        index, files = (
            merge_trees(repository, since, ours, wanted) for ours in (now.staged, now.files)
        )
        if files.conflicts and index.conflicts:
            _leave_conflict(work, now, since, wanted, index, message)
        if files.conflicts:
            raise _in_the_way(work, files.conflicts)
        staged = preferring_ours(repository, index, now.staged)
        _check_room(work, now.files, files.tree)
        _update(repository, now, staged, files.tree)
        work.set_mark(wanted, is_clean=True)
        if (staged, files.tree) == (now.staged, now.files):
            return Taken()
        if hooks:
            committing.announce(repository, squash=True)
    note = f"Not staged, since they build on uncommitted edits of yours: {named(index.conflicts)}"
    return Taken(_listed(repository, since, wanted), notes=[note] if index.conflicts else [])


@contextmanager
def _examined(work: Work) -> Iterator[_Checkout]:
    repository = work.repository
    for name, operation in _UNFINISHED.items():
        if (repository.git_folder / name).exists():
            raise Conflict(
                f"a {operation} is under way in your checkout",
                hint=f"Finish it, or run `git {operation} --abort`.",
            )
    if repository.git("ls-files", "--unmerged"):
        raise Conflict("your checkout has unresolved conflicts", hint="`git status` lists them.")
    staged = repository.git("write-tree", "--missing-ok")
    with spare_index(repository, copied=True) as index:
        files = snapshot(repository, index, work.touched())
        yield _Checkout(tree_of(repository, work.head), staged, files, index)


def _update(repository: Repository, now: _Checkout, index: str, files: str) -> None:
    """Change only the files that differ. Git refuses if one was edited in the meantime."""
    refresh = ("update-index", "-q", "--refresh")
    repository.run(*refresh, check=False)
    if differences(repository, now.staged, index) == differences(repository, now.files, files):
        repository.run("read-tree", "-m", "-u", now.staged, index)
        return
    repository.run(*refresh, variables=now.files_index, check=False)
    repository.run("read-tree", "-m", "-u", now.files, files, variables=now.files_index)
    repository.run("read-tree", "-m", "-i", now.staged, index)
    repository.run(*refresh, check=False)
    if repository.is_set("core.sparsecheckout"):
        repository.run("sparse-checkout", "reapply", check=False)


def _leave_merge_conflict(
    work: Work, now: _Checkout, result: Merged, message: str, hooks: bool
) -> NoReturn:
    repository = work.repository
    _check_room(work, now.staged, result.tree)
    hint = "Resolve them and run `git commit`, or give up with `git merge --abort`."
    options = [
        "--no-ff",
        "--no-commit",
        "--no-squash",
        "--allow-unrelated-histories",
        "--no-autostash",
    ]
    if now.staged != now.head or _edited_among(repository, now, result):
        options.append("--autostash")
        hint += " Either brings back your uncommitted edits, which git has stashed until then."
    # By name, for the sake of the conflict markers.
    is_current = repository.resolve(branch_ref(work.env)) == work.tip
    theirs = branch_ref(work.env).removeprefix("refs/remotes/") if is_current else work.tip
    done = repository.run("merge", *options, "-m", message, theirs, hooks=hooks, check=False)
    if not (repository.git_folder / "MERGE_HEAD").exists():
        raise git_error(done.stderr)
    raise Conflict(
        f"{work.env} conflicts with your commits in {named(result.conflicts)}", hint=hint
    )


def _leave_conflict(
    work: Work, now: _Checkout, since: str, wanted: str, result: Merged, message: str
) -> NoReturn:
    repository = work.repository
    if edits := _edited_among(repository, now, result):
        raise _in_the_way(work, edits)
    if now.staged != now.head:
        # Giving up on the conflict would throw them away too.
        raise Conflict(
            f"{work.env} conflicts with your commits in {named(result.conflicts)}",
            hint="Nothing was changed. Commit or unstage your staged edits, then try again.",
        )
    _check_room(work, now.staged, result.tree)
    change = repository.note(wanted, repository.note(since), message=message)
    done = repository.run("cherry-pick", "--no-commit", change, check=False)
    if done.returncode > 1:
        raise git_error(done.stderr)
    work.set_mark(wanted, is_clean=False)
    raise Conflict(
        f"{work.env} conflicts with your commits in {named(result.conflicts)}",
        hint="Resolve them, `git add` them and commit, or give up with `git reset --merge`.",
    )


def _edited_among(repository: Repository, now: _Checkout, result: Merged) -> set[str]:
    """The files with uncommitted edits that a merge would write to."""
    edits = {
        path for tree in (now.staged, now.files) for path in differences(repository, now.head, tree)
    }
    return edits & {*differences(repository, now.staged, result.tree), *result.conflicts}


def _check_room(work: Work, old: str, new: str) -> None:
    """Git would overwrite ignored files without a word, and the work can un-ignore any."""
    root, changed = work.repository.root, differences(work.repository, old, new)
    leaving = {path.casefold() for path, each in changed.items() if each.new is None}
    obstacles = {
        obstacle
        for path, each in changed.items()
        if each.new and not (each.old and each.old.mode != "160000") and each.new.mode != "160000"
        for obstacle in _occupants(root, path)
        if obstacle.casefold() not in leaving
    }
    if obstacles:
        raise Conflict(
            f"{work.env} would overwrite files that git does not track: {named(obstacles)}",
            hint="Nothing was changed. Move them away, then try again.",
        )


def _occupants(root: Path, path: str) -> Iterator[str]:
    """The files that would have to go, for a new file to be written."""
    for part in accumulate(path.split("/"), posixpath.join):
        if not os.path.lexists(place := root / part):
            return
        if place.is_symlink() or not place.is_dir():
            yield part
            return
    for inner in (root / path).rglob("*"):
        if inner.is_symlink() or not inner.is_dir():
            yield str(inner.relative_to(root))


def _in_the_way(work: Work, paths: Collection[str]) -> Conflict:
    hint = "Nothing was changed. Commit them or run `git stash -u`, then try again."
    if work.holds_uncommitted:
        hint = f"Nothing was changed. Commit them first, or try `hutch apply {work.env}`."
    return Conflict(
        f"your uncommitted edits overlap the work of {work.env} in {named(paths)}", hint=hint
    )


def _listed(repository: Repository, old: str, new: str) -> list[FileChange]:
    changed = differences(repository, old, new)
    return [FileChange(path_text(path), each.kind) for path, each in changed.items()]


def named(paths: Collection[str]) -> str:
    return one_line(", ".join(sorted(map(path_text, paths))), 300)
