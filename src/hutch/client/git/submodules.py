"""Sending a worker the commits of submodules, which a commit only points to."""

import os
from contextlib import suppress
from pathlib import Path

from hutch.client.git.packs import history_boundary, missing_revisions, send_pack
from hutch.client.git.repository import Repository
from hutch.core.streams import Progress
from hutch.core.text import path_text
from hutch.errors import Error
from hutch.wire.connection import Connection
from hutch.wire.messages.git import ListMissingContent, MissingContent, SendPack


def send_submodules(
    repository: Repository, connection: Connection, commit: str, progress: Progress
) -> MissingContent:
    """Send those that this machine has, and download none. Returns what the worker still lacks."""
    tried: set[bytes] = set()
    while True:
        # Each round can reveal the submodules of a submodule.
        missing = connection.call(ListMissingContent(project=repository.id, commit=commit))
        if not (untried := missing.submodules.keys() - tried):
            break
        tried |= untried
        for path in untried:
            _send_submodule(repository, connection, path, missing)
    for path in missing.submodules:
        progress(
            f"The submodule {path_text(path)} stays empty, since its commit is not on this machine."
            " `git submodule update --init --recursive` gets it."
        )
    return missing


def _send_submodule(
    repository: Repository, connection: Connection, path: bytes, missing: MissingContent
) -> None:
    source, commit = repository_holding(repository, path), missing.submodules[path]
    if tree := source.git("rev-parse", "--verify", "--quiet", f"{commit}^{{tree}}", check=False):
        shallow = history_boundary(source, commit)
        request = SendPack(
            project=repository.id, namespace="submodule", tip=tree, gitlink=commit, shallow=shallow
        )
        send_pack(
            source, connection, request, missing_revisions(source, [commit], shallow, missing.held)
        )


def repository_holding(repository: Repository, path: bytes) -> Repository:
    """The submodule that holds a path, else the repository. The path is not trusted."""
    root = repository.root.resolve()
    place = Path(os.path.realpath(root / os.fsdecode(path.replace(b"\0", b""))))
    for folder in (place, *place.parents):
        if root in folder.parents and (folder / ".git").exists():
            with suppress(Error):
                return Repository.discover(folder)
    return repository
