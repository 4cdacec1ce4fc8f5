"""Submodules that an environment points at another commit. Only the pointer is handed over."""

from collections.abc import Mapping
from contextlib import suppress

from hutch.client.git.repository import Repository
from hutch.client.git.trees import SUBMODULE_MODE, Difference, path_list
from hutch.errors import Conflict, Error


def require_known(repository: Repository, env: str, changed: Mapping[str, Difference]) -> None:
    """A commit that was made inside a submodule exists nowhere else, so nobody could get it."""
    if unknown := [path for path, has in _has_commits(repository, changed).items() if has is False]:
        raise Conflict(
            f"{env} moves the submodule {path_list(unknown)} to a commit that you do not have",
            hint="Nothing was changed. If it is published, run `git fetch` in the submodule."
            f" If it was made inside, run `git format-patch` there with `hutch exec {env}`, and"
            " `git am` in your submodule; then reset the submodule inside and commit that.",
        )


def unchecked_notes(repository: Repository, changed: Mapping[str, Difference]) -> list[str]:
    paths = [path for path, has in _has_commits(repository, changed).items() if has is None]
    note = (
        f"The submodule {path_list(paths)} is not checked out, so its new commit may exist only in"
        " the environment. Run `git submodule update --init` before you delete that."
    )
    return [note] if paths else []


def _has_commits(
    repository: Repository, changed: Mapping[str, Difference]
) -> dict[str, bool | None]:
    """For each submodule, whether the user's has the new commit. None if it is not checked out."""
    found: dict[str, bool | None] = {}
    for path, (old, new) in changed.items():
        if new and new.mode == SUBMODULE_MODE:
            found[path], folder = None, repository.root / path
            if old and old.mode == SUBMODULE_MODE and folder.resolve() == folder:
                with suppress(Error):
                    if (submodule := Repository.discover(folder)).root == folder:
                        found[path] = submodule.resolve(new.oid) is not None
    return found
