"""Reading and updating the user's index and files, for a merge that has been worked out."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from hutch.client.git.fetched_branch import FetchedBranch
from hutch.client.git.repository import Repository
from hutch.client.git.snapshots import snapshot, temporary_index
from hutch.client.git.trees import SUBMODULE_MODE, differences, path_list, tree_of
from hutch.errors import Conflict

_IN_PROGRESS = {
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
}


class Checkout(NamedTuple):
    """The user's checkout, as three trees."""

    head: str
    staged: str
    files: str
    files_index: dict[str, str]
    """Variables for an index that matches `files`."""


@contextmanager
def read_checkout(branch: FetchedBranch) -> Iterator[Checkout]:
    """Raises if git is in the middle of another operation."""
    repository = branch.repository
    for name, operation in _IN_PROGRESS.items():
        if (repository.git_folder / name).exists():
            raise Conflict(
                f"a {operation} is under way in your checkout",
                hint=f"Finish it, or run `git {operation} --abort`.",
            )
    if repository.git("ls-files", "--unmerged"):
        raise Conflict("your checkout has unresolved conflicts", hint="`git status` lists them.")
    staged = repository.git("write-tree", "--missing-ok")
    with temporary_index(repository, copied=True) as index:
        files = snapshot(repository, index, branch.touched_paths())
        yield Checkout(tree_of(repository, branch.head), staged, files, index)


def update_checkout(repository: Repository, checkout: Checkout, index: str, files: str) -> None:
    """Change only the files that differ. Git refuses if one was edited in the meantime."""
    refresh = ("update-index", "-q", "--refresh")
    repository.run(*refresh, check=False)
    if differences(repository, checkout.staged, index) == differences(
        repository, checkout.files, files
    ):
        repository.run("read-tree", "-m", "-u", checkout.staged, index)
        return
    repository.run(*refresh, variables=checkout.files_index, check=False)
    repository.run("read-tree", "-m", "-u", checkout.files, files, variables=checkout.files_index)
    repository.run("read-tree", "-m", "-i", checkout.staged, index)
    repository.run(*refresh, check=False)
    if repository.is_set("core.sparsecheckout"):
        repository.run("sparse-checkout", "reapply", check=False)


def check_untracked(branch: FetchedBranch, old: str, new: str) -> None:
    """Git overwrites ignored files silently, and the branch can change what is ignored."""
    root, changed = branch.repository.root, differences(branch.repository, old, new)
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
            f"{branch.env} would overwrite files that git does not track: {path_list(obstacles)}",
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
