"""Trees of the index and of the user's files. Making them changes neither."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hutch.client.git.repository import Repository
from hutch.core.record_format import LARGEST_FILE
from hutch.core.text import path_text, size_text
from hutch.errors import Error

_LENIENT = ("-c", "core.safecrlf=false")


@contextmanager
def spare_index(repository: Repository, *, copied: bool = False) -> Iterator[dict[str, str]]:
    """The variables that make git use an index of our own: an empty one, or a copy."""
    with tempfile.TemporaryDirectory(prefix="hutch-") as folder:
        index = Path(folder, "index")
        if copied:
            with suppress(FileNotFoundError):
                shutil.copy2(repository.git_folder / "index", index)
        yield {"GIT_INDEX_FILE": str(index)}


def joined(paths: Iterable[str]) -> bytes:
    """The input for a command that was given `-z`."""
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def snapshot(repository: Repository, index: dict[str, str], untracked: Iterable[str]) -> str:
    """The tree of the user's tracked files and of some others, by way of a copy of the index."""
    repository.run(*_LENIENT, "add", "--update", variables=index)
    if present := joined(path for path in untracked if _is_file(repository, path)):
        adding = ("update-index", "--add", "--replace", "-z", "--stdin")
        repository.run(*_LENIENT, *adding, input=present, variables=index)
    return repository.git("write-tree", "--missing-ok", variables=index)


def uncommitted_commit(repository: Repository, head: str) -> str | None:
    """A child of `head` with all that `git add -A` would take, if there is anything."""
    for path in repository.names("ls-files", "-z", "--others", "--exclude-standard"):
        if (repository.root / path).lstat().st_size > LARGEST_FILE and not _is_lfs(
            repository, path
        ):
            raise Error(
                f"{path_text(path)} is larger than {size_text(LARGEST_FILE)}, too large for git",
                hint="Ignore it in .gitignore. `files.include` can still copy it in.",
            )
    with spare_index(repository, copied=True) as index:
        repository.run(*_LENIENT, "add", "--all", "--sparse", variables=index)
        tree = repository.git("write-tree", variables=index)
    old, when = repository.git(
        "log", "-1", "--no-show-signature", "--format=%T %ct", head, "--"
    ).split()
    if tree == old:
        return None
    return repository.note(tree, head, message="Uncommitted work", when=int(when))


def _is_lfs(repository: Repository, path: str) -> bool:
    return repository.names("check-attr", "-z", "filter", "--", path)[-1] == "lfs"


def _is_file(repository: Repository, path: str) -> bool:
    """A file or a link, and not one that is reached through a link."""
    folder, name = os.path.split(place := os.path.join(repository.root, path))
    is_direct = os.path.realpath(folder) == folder and name not in ("", ".", "..")
    return is_direct and (os.path.islink(place) or os.path.isfile(place))
