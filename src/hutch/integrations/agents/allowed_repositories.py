"""The repositories that an agent's tools may open."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path

from hutch.client.git.repository import Repository
from hutch.errors import Error, InvalidInput, Refused
from hutch.util.user_dirs import state_folder

_call_roots: ContextVar[Iterable[Path]] = ContextVar("roots", default=())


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


@contextmanager
def roots_for_one_call(roots: Iterable[Path]) -> Iterator[None]:
    """For a client that would not say when it drops one."""
    token = _call_roots.set([root.resolve() for root in roots])
    try:
        yield
    finally:
        _call_roots.reset(token)


class AllowedRepositories:
    """The repository around `start`, those in the client's roots, and the registered ones."""

    def __init__(self, start: Path) -> None:
        self._start = start
        self._roots: list[Path] = []
        self._opened: dict[str, Repository] = {}
        self._around: dict[Path, Path | None] = {}

    def set_roots(self, roots: Iterable[Path]) -> None:
        self._roots = [root.resolve() for root in roots]

    def open(self, source: str) -> Repository:
        """The repository that holds the path `source`. Git is asked only the first time."""
        if "\0" in source:
            raise InvalidInput("a path cannot hold a NUL character")
        repository = self._opened.get(source) or Repository.discover(
            self._start / os.path.expanduser(source)
        )
        self.require(repository.root)
        self._opened[source] = repository
        return repository

    def require(self, root: Path) -> None:
        """Asked at every call, since a root or a registration can be withdrawn."""
        if not (
            root == self._start_repository
            or any(_registrations(root).glob("*"))
            or any(
                root.is_relative_to(folder) or root == self._repository_around(folder)
                for folder in (*self._roots, *_call_roots.get())
            )
        ):
            raise RepositoryNotAllowed(
                f"this server may not reach {root}",
                hint="The user can allow it by running `hutch init` or `hutch setup` there.",
            )

    def _repository_around(self, folder: Path) -> Path | None:
        if not self._around.get(folder):
            self._around[folder] = _repository_root(folder)
        return self._around[folder]

    @cached_property
    def _start_repository(self) -> Path | None:
        return _repository_root(self._start)


def _repository_root(folder: Path) -> Path | None:
    with suppress(Error):
        return Repository.discover(folder).root
    return None
