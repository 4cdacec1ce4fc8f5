"""Trees of the index and of the user's files. Making them changes neither."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hutch.client.git.repository import Repository
from hutch.core.environments import Base
from hutch.core.record_format import LARGEST_FILE
from hutch.core.text import path_text, size_text
from hutch.errors import Error, InvalidInput

_NO_CRLF_CHECK = ("-c", "core.safecrlf=false")


@contextmanager
def temporary_index(repository: Repository, *, copied: bool = False) -> Iterator[dict[str, str]]:
    """The variables that make git use an index of our own: an empty one, or a copy."""
    with tempfile.TemporaryDirectory(prefix="hutch-") as folder:
        index = Path(folder, "index")
        if copied:
            with suppress(FileNotFoundError):
                shutil.copy2(repository.git_folder / "index", index)
        yield {"GIT_INDEX_FILE": str(index)}


def nul_terminated(paths: Iterable[str]) -> bytes:
    """The input for a command that was given `-z`."""
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def snapshot(repository: Repository, index: dict[str, str], untracked: Iterable[str]) -> str:
    """The tree of the user's tracked files and of some others, by way of a copy of the index."""
    repository.run(*_NO_CRLF_CHECK, "add", "--update", variables=index)
    if present := nul_terminated(path for path in untracked if _is_file(repository, path)):
        add = ("update-index", "--add", "--replace", "-z", "--stdin")
        repository.run(*_NO_CRLF_CHECK, *add, input=present, variables=index)
    return repository.git("write-tree", "--missing-ok", variables=index)


def dirty_base(repository: Repository, ref: str) -> Base:
    """Where an environment would start if the user's uncommitted work came along."""
    base = repository.base(ref)
    if ref != "HEAD" and repository.resolve(ref) != repository.resolve("HEAD"):
        raise InvalidInput(
            f"uncommitted work belongs to the current checkout, not to {ref}",
            hint="Leave out either --dirty or --from.",
        )
    return Base(base.ref, base.commit, _commit_uncommitted(repository, base.commit))


def _commit_uncommitted(repository: Repository, head: str) -> str | None:
    """A child of `head` with all that `git add -A` would stage, if there is anything."""
    for path in repository.fields("ls-files", "-z", "--others", "--exclude-standard"):
        if (repository.root / path).lstat().st_size > LARGEST_FILE and not _is_lfs(
            repository, path
        ):
            raise Error(
                f"{path_text(path)} is larger than {size_text(LARGEST_FILE)}, too large for git",
                hint="Ignore it in .gitignore. `files.include` can still copy it in.",
            )
    with temporary_index(repository, copied=True) as index:
        repository.run(*_NO_CRLF_CHECK, "add", "--all", "--sparse", variables=index)
        tree = repository.git("write-tree", variables=index)
    old, when = repository.git(
        "log", "-1", "--no-show-signature", "--format=%T %ct", head, "--"
    ).split()
    if tree == old:
        return None
    return repository.internal_commit(tree, head, message="Uncommitted work", when=int(when))


def _is_lfs(repository: Repository, path: str) -> bool:
    return repository.fields("check-attr", "-z", "filter", "--", path)[-1] == "lfs"


def _is_file(repository: Repository, path: str) -> bool:
    """A file or a link, and not one that is reached through a link."""
    folder, name = os.path.split(full_path := os.path.join(repository.root, path))
    is_direct = os.path.realpath(folder) == folder and name not in ("", ".", "..")
    return is_direct and (os.path.islink(full_path) or os.path.isfile(full_path))
