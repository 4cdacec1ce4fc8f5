"""Changing the user's index and files, for a merge that has been worked out: all, or nothing.

Git's own lock on the index is held throughout, and the work is done on a copy of the index. The
files that are replaced are kept until the end, so that they can be put back.
"""

import os
import posixpath
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from hutch.client.git.backup import Backup
from hutch.client.git.command import GitFailed, git_error
from hutch.client.git.repository import Repository
from hutch.client.git.snapshots import nul_terminated
from hutch.client.git.trees import SUBMODULE_MODE, differences, path_list, tree_of
from hutch.client.git.working_files import (
    add_files,
    add_to_index,
    existing_files,
    staged_entries,
    with_working_files,
)
from hutch.core.text import path_text
from hutch.errors import Conflict, Error
from hutch.util.signals import deferred_signals, masked_signals

_IN_PROGRESS = {
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
}
_LOCK_SECONDS = 2


class Unfinished(NamedTuple):
    """A merge or the like that has begun in the user's checkout."""

    operation: str
    abort: str
    """The command that gives it up."""
    conflicts: str
    """The files that are not resolved yet, on one line."""


class Checkout:
    """The user's checkout, while no other git can change it."""

    def __init__(self, repository: Repository, scratch: Path, signals: list[int]) -> None:
        self._repository, self._scratch, self._signals = repository, scratch, signals
        self.backup = Backup(repository.root, scratch / "files")
        self.is_finished = False
        self.index = self._copy_index(repository.git_folder / "index", "index")
        """The variables for the copy that becomes the index."""
        self.commit = repository.resolve("HEAD")
        self.head = tree_of(repository, self.commit)
        done = repository.run("write-tree", "--missing-ok", variables=self.index, check=False)
        if done.returncode and repository.git("ls-files", "--unmerged"):
            raise Conflict(
                "your checkout has unresolved conflicts", hint="`git status` lists them."
            )
        if done.returncode:
            raise git_error(done.stderr)
        self.staged = done.stdout.decode().strip()

    def files(self, paths: Collection[str]) -> str:
        """The staged tree, with the user's files as they are at some paths."""
        return with_working_files(self._repository, self.staged, paths)

    def update(self, index: str, old_files: str, new_files: str) -> None:
        """Change only the files that differ. Git refuses if one was edited in the meantime."""
        repository = self._repository
        written = differences(repository, old_files, new_files)
        staged = differences(repository, self.staged, index)
        edits = differences(repository, self.staged, old_files)
        self.require_not_skipped(written.keys() & edits.keys())
        self.backup.save(written)
        present = existing_files(repository, [path for path in written if written[path].old])
        # Git neither reads nor replaces a file with one of these flags, so they are off meanwhile.
        flagged = _flagged(repository, present)
        for flag, paths in flagged.items():
            self._set_flag(f"--no-{flag}", paths)
        if staged == written:
            add_files(repository, self.index, present)
            repository.run("read-tree", "-m", "-u", self.staged, index, variables=self.index)
        else:
            files = self._copy_index(self._scratch / "index", "files-index")
            add_to_index(repository, files, {path: each.new for path, each in edits.items()})
            add_files(repository, files, present)
            repository.run("read-tree", "-m", "-u", old_files, new_files, variables=files)
            repository.run("read-tree", "-m", "-i", self.staged, index, variables=self.index)
            self.refresh()
            if repository.is_set("core.sparsecheckout"):
                repository.run("sparse-checkout", "reapply", check=False, variables=self.index)
        for flag, paths in flagged.items():
            self._set_flag(f"--{flag}", [p for p in paths if p not in staged or staged[p].new])
        self.backup.note_written()

    def _set_flag(self, option: str, paths: Collection[str]) -> None:
        command = ("update-index", option, "-z", "--stdin")
        self._repository.run(*command, input=nul_terminated(paths), variables=self.index)

    def refresh(self) -> None:
        self._repository.run("update-index", "-q", "--refresh", check=False, variables=self.index)

    def require_not_skipped(self, edited: Collection[str]) -> None:
        """Git does not show the edits to such a file, and cannot stash them."""
        for flag, paths in _flagged(self._repository, edited).items():
            raise Conflict(
                f"you have edits that {flag} hides from git in {path_list(paths)}",
                hint=f"Nothing was changed. Run `git update-index --no-{flag}` on each file,"
                " then try again.",
            )

    @contextmanager
    def finishing(self) -> Iterator[None]:
        """The last step, which cannot be interrupted. After it, the changes stay."""
        if self._signals:
            raise Error("the merge was interrupted", hint="Nothing was changed.")
        with masked_signals():
            yield
            self.is_finished = True
            with suppress(FileNotFoundError):
                os.replace(self.index["GIT_INDEX_FILE"], self._repository.git_folder / "index")

    def _copy_index(self, source: Path, name: str) -> dict[str, str]:
        with suppress(FileNotFoundError):
            shutil.copy2(source, self._scratch / name)
        return {"GIT_INDEX_FILE": str(self._scratch / name)}


@contextmanager
def changing_checkout(repository: Repository) -> Iterator[Checkout]:
    """Whatever ends the block before `finishing` has, the files are put back."""
    checkout = None
    try:
        with (
            repository.locked("checkout"),
            deferred_signals() as signals,
            _index_locked(repository, signals),
            tempfile.TemporaryDirectory(prefix="hutch-", dir=repository.git_folder) as scratch,
        ):
            _require_no_operation(repository)
            checkout = Checkout(repository, Path(scratch), signals)
            try:
                yield checkout
            except BaseException as error:
                if not checkout.is_finished:
                    _put_back(repository, checkout.backup, error)
                raise
    except (GitFailed, OSError) as error:
        if checkout and checkout.is_finished:
            raise
        cause = error.message if isinstance(error, Error) else str(error)
        hint = getattr(error, "hint", None) or "Nothing was changed. Mend that, then try again."
        raise GitFailed(cause, hint=hint) from None


def _flagged(repository: Repository, paths: Collection[str]) -> dict[str, list[str]]:
    """Those of the paths that git is told not to look at, by the name of the flag."""
    entries = staged_entries(repository, paths).items()
    flagged = {
        "skip-worktree": [path for path, each in entries if each.skips_worktree],
        "assume-unchanged": [path for path, each in entries if each.is_assumed_unchanged],
    }
    return {flag: found for flag, found in flagged.items() if found}


def _put_back(repository: Repository, backup: Backup, error: BaseException) -> None:
    folder = repository.git_folder / "hutch" / f"edited-{time.time_ns()}"
    if (edited := backup.restore(folder)) and isinstance(error, Error):
        note = f"What was written meanwhile to {path_list(edited)} is kept in {folder}."
        error.hint = f"{error.hint or 'Nothing was changed.'} {note}"


@contextmanager
def _index_locked(repository: Repository, signals: list[int]) -> Iterator[None]:
    """`signals` are those that were held off. Nothing has begun yet, so one ends the wait."""
    lock, deadline = repository.git_folder / "index.lock", time.monotonic() + _LOCK_SECONDS
    while True:
        with suppress(FileExistsError):
            lock.touch(exist_ok=False)
            break
        if signals or time.monotonic() > deadline:
            raise Conflict(
                f"another git is at work in your checkout, and holds {lock}",
                hint="Nothing was changed. Try again when it has finished."
                " If no git is running, remove that file.",
            )
        time.sleep(0.02)
    try:
        yield
    finally:
        lock.unlink(missing_ok=True)


def _operation(repository: Repository) -> str | None:
    has_reftable = repository.settings.get("extensions.refstorage") == "reftable"
    for name, operation in _IN_PROGRESS.items():
        if (repository.git_folder / name).exists() or (
            has_reftable and name.endswith("_HEAD") and repository.resolve(name)
        ):
            return operation
    return None


def _require_no_operation(repository: Repository) -> None:
    if operation := _operation(repository):
        raise Conflict(
            f"a {operation} is under way in your checkout",
            hint=f"Finish it, or run `git {operation} --abort`.",
        )


def unfinished_operation(repository: Repository) -> Unfinished | None:
    """A squash that stopped at a conflict leaves only its message and what it has staged."""
    if operation := _operation(repository):
        abort = f"git {operation} --abort"
    elif (repository.git_folder / "MERGE_MSG").exists() and repository.run(
        "diff-index", "--cached", "--quiet", "HEAD", "--", check=False
    ).returncode:
        operation, abort = "merge", "git reset --merge"
    else:
        return None
    paths = {line.partition("\t")[2] for line in repository.fields("ls-files", "-z", "--unmerged")}
    return Unfinished(operation, abort, path_list(paths))


def branch_name(repository: Repository) -> str:
    """`HEAD`, which no branch can be named, if that is detached."""
    return path_text(repository.branch() or "HEAD")


def require_branch(repository: Repository, wanted: str | None) -> None:
    if wanted is not None and (name := branch_name(repository)) != wanted:
        now, then = ("a detached HEAD" if it == "HEAD" else it for it in (name, wanted))
        raise Conflict(
            f"your checkout is now on {now}, not on {then}",
            hint=f"Nothing was changed. Switch back, or start again to take the work on {now}.",
        )


def check_untracked(repository: Repository, env: str, old: str, new: str) -> None:
    """Git overwrites ignored files silently, and the branch can change what is ignored."""
    root, changed = repository.root, differences(repository, old, new)
    deleted = {path.casefold() for path, each in changed.items() if each.new is None}
    obstacles = {
        obstacle
        for path, each in changed.items()
        if each.new
        and not (each.old and each.old.mode != SUBMODULE_MODE)
        and each.new.mode != SUBMODULE_MODE
        for obstacle in _files_in_the_way(root, path)
        if obstacle.casefold() not in deleted
    }
    if obstacles:
        raise Conflict(
            f"{env} would overwrite files that git does not track: {path_list(obstacles)}",
            hint="Nothing was changed. Move them away, then try again.",
        )


def _files_in_the_way(root: Path, path: str) -> Iterator[str]:
    """The files that would have to go, for a new file to be written."""
    for part in accumulate(path.split("/"), posixpath.join):
        if not os.path.lexists(file := root / part):
            return
        if file.is_symlink() or not file.is_dir():
            yield part
            return
    for inner in (root / path).rglob("*"):
        if inner.is_symlink() or not inner.is_dir():
            yield str(inner.relative_to(root))
