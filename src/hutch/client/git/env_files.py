"""An ignored `.env` in the checkout, which a new environment would lack without a word."""

import os
import posixpath
from contextlib import suppress
from pathlib import Path

from hutch.client.git.repository import Repository
from hutch.core.config import Config
from hutch.core.patterns import Patterns

_NAMES = (".env", ".env.local")


def unmentioned_env_files(repository: Repository, home: Path, config: Config) -> list[str]:
    """Those at the top or in the config's folders that the config says nothing about."""
    folders = dict.fromkeys((config.folder, config.config_folder, ""))
    paths = [posixpath.join(folder, name) for folder in folders for name in _NAMES]
    # A folder named .env is a virtual environment.
    if not (paths := [path for path in paths if (repository.root / path).is_file()]):
        return []
    known = Patterns((*config.files.include, *config.files.hidden))
    paths = [it for it in paths if not known.matches(it) and it not in mentioned(repository, home)]
    if not paths:
        return []
    listed = b"".join(os.fsencode(path) + b"\0" for path in paths)
    return repository.fields("check-ignore", "-z", "--stdin", input=listed, check=False)


def mentioned(repository: Repository, home: Path) -> list[str]:
    """The files that the user has been told about."""
    with suppress(OSError):
        return _record(repository, home).read_text(errors="surrogateescape").split("\0")
    return []


def mark_mentioned(repository: Repository, home: Path, paths: list[str]) -> None:
    file = _record(repository, home)
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("a", errors="surrogateescape") as record:
        record.write("".join(f"{path}\0" for path in paths))


def _record(repository: Repository, home: Path) -> Path:
    return home / "mentioned" / repository.id
