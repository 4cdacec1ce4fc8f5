"""The environments of all repositories. This needs no repository."""

from contextlib import closing
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from hutch.client.connection.workers import Workers
from hutch.client.git.repository import Repository
from hutch.core.environments import Summary
from hutch.core.text import path_text
from hutch.errors import Error
from hutch.util.user_dirs import state_folder
from hutch.wire.messages.environments import ListAllEnvironments

_LISTING_SECONDS = 3


class Located(Summary, frozen=True, kw_only=True):
    project: str
    """The project's id, which `hutch.Project` takes."""
    repository: str | None
    """The checkout that was last used. None if it is gone, or is not on this machine."""


class Listing(Struct, frozen=True):
    environments: list[Located]
    """Most recently updated first."""
    unreachable: dict[str, Error]
    """The runners that could not be asked."""


def list_all() -> Listing:
    """Every environment of every repository, on every runner."""
    with closing(Workers(state_folder())) as workers:
        replies, errors = workers.ask_all(ListAllEnvironments(), seconds=_LISTING_SECONDS)
    found = []
    for runner, projects in replies.items():
        for project, summaries in projects.items():
            root = _checkout_of(project, workers.link.root_of(project))
            where: dict[str, Any] = {"runner": runner, "project": project, "repository": root}
            found += [Located(**asdict(each) | where) for each in summaries]
    return Listing(sorted(found, key=lambda each: each.updated, reverse=True), errors)


def _checkout_of(project: str, root: Path | None) -> str | None:
    try:
        return path_text(str(root)) if root and Repository.discover(root).id == project else None
    except Error:
        return None
