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
from hutch.core.streams import Progress
from hutch.core.summaries import short_list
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


def dirty_base(repository: Repository, ref: str, progress: Progress) -> Base:
    """Where an environment would start if the user's uncommitted work came along."""
    base = repository.base(ref)
    if ref != "HEAD" and repository.resolve(ref) != repository.resolve("HEAD"):
        raise InvalidInput(
            f"uncommitted work belongs to the current checkout, not to {ref}",
            hint="Leave out either --dirty or --from.",
        )
    return Base(base.ref, base.commit, _commit_uncommitted(repository, base.commit, progress))


def _commit_uncommitted(repository: Repository, head: str, progress: Progress) -> str | None:
    """A child of `head` with all that `git add -A` would stage, if there is anything."""
    untracked = repository.fields("ls-files", "-z", "--others", "--exclude-standard")
    # Git lists a nested repository as a folder. It would fail on it, or add none of its files.
    if nested := [path for path in untracked if path.endswith("/")]:
        progress(
            f"Not brought along: {short_list([*map(path_text, nested)], 10)}"
            " (a repository of its own). `hutch cp` can copy it in."
        )
    for path in untracked:
        if (repository.root / path).lstat().st_size > LARGEST_FILE and not _is_lfs(
            repository, path
        ):
            raise Error(
                f"{path_text(path)} is larger than {size_text(LARGEST_FILE)}, too large for git",
                hint="Ignore it in .gitignore. `files.include` can still copy it in.",
            )
    with temporary_index(repository, copied=True) as index:
        add = ("add", "--all", "--sparse", "--pathspec-from-file=-", "--pathspec-file-nul")
        paths = nul_terminated(f":(exclude,literal){path}" for path in nested)
        repository.run(*_NO_CRLF_CHECK, *add, input=paths, variables=index)
        tree = repository.git("write-tree", variables=index)
    old, when = repository.git(
        "log", "-1", "--no-show-signature", "--format=%T %ct", head, "--"
    ).split()
    if tree == old:
        return None
    return repository.internal_commit(tree, head, message="Uncommitted work", when=int(when))


def _is_lfs(repository: Repository, path: str) -> bool:
    return repository.fields("check-attr", "-z", "filter", "--", path)[-1] == "lfs"
