"""The repositories that an agent's tools may open."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from hutch.client.git.repository import Repository
from hutch.errors import Error, InvalidInput, Refused
from hutch.util.user_dirs import state_folder


class RepositoryNotAllowed(Refused):
    """The user has not allowed agents to open this repository."""


def register(root: Path, by: str = "init") -> None:
    """Let all of this user's MCP servers open a repository. `by` is an agent's name, or `init`."""
    folder = _registrations(root)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / by).write_bytes(os.fsencode(root))


def unregister(root: Path, by: str) -> None:
    """The repository stays allowed while anything else has it registered."""
    (_registrations(root) / by).unlink(missing_ok=True)


def _registrations(root: Path) -> Path:
    name = hashlib.sha256(os.fsencode(root)).hexdigest()
    return state_folder() / "reachable" / name


class AllowedRepositories:
    """The repository around `start`, those in the client's roots, and the registered ones."""

    def __init__(self, start: Path) -> None:
        self._start = start
        self._roots: list[Path] = []
        self._opened: dict[str, Repository] = {}

    def set_roots(self, roots: Iterable[Path]) -> None:
        self._roots = [root.resolve() for root in roots]
        self._opened = {}

    def open(self, source: str) -> Repository:
        """The repository that holds the path `source`. Git is asked only the first time."""
        opened = self._opened
        if source not in opened:
            if "\0" in source:
                raise InvalidInput("a path cannot hold a NUL character")
            repository = Repository.discover(self._start / os.path.expanduser(source))
            if not self._allows(repository):
                raise RepositoryNotAllowed(
                    f"this server may not reach {repository.root}",
                    hint="The user can allow it by running `hutch init` or `hutch setup` there.",
                )
            opened[source] = repository
        return opened[source]

    def _allows(self, repository: Repository) -> bool:
        return (
            repository.root == self._start_repository
            or any(_registrations(repository.root).glob("*"))
            or any(
                repository.root.is_relative_to(root) or repository.root == _repository_root(root)
                for root in self._roots
            )
        )

    @cached_property
    def _start_repository(self) -> Path | None:
        return _repository_root(self._start)


def _repository_root(folder: Path) -> Path | None:
    with suppress(Error):
        return Repository.discover(folder).root
    return None
