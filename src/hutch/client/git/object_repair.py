"""Giving a worker back the git objects that it has lost. The user's repository has copies."""

import re
from contextlib import suppress
from pathlib import Path

from hutch.client.git import packs
from hutch.client.git.repository import Repository
from hutch.client.link.control import Link
from hutch.errors import Error
from hutch.wire.connection import Connection
from hutch.wire.messages.maintenance import DropDamagedObjects, Fault, LostObjects, ReturnObjects

_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


def return_lost_objects(connection: Connection, home: Path) -> list[Fault]:
    """The faults that this has mended. A check finds those that are left."""
    if not (found := connection.call(DropDamagedObjects())):
        return []
    for lost in found:
        if root := Link(home).root_of(lost.project):
            with suppress(Error, OSError):
                _send(Repository.discover(root), connection, lost)
    left = {lost.project for lost in connection.call(DropDamagedObjects())}
    return [
        Fault(f"history {project}", "files of git were damaged or gone", "Nothing was lost.")
        for project in sorted({lost.project for lost in found} - left)
    ]


def _send(repository: Repository, connection: Connection, lost: LostObjects) -> None:
    wanted = _held(repository, lost.objects) if repository.id == lost.project else []
    if not wanted:
        return
    cuts = [f"--shallow {commit}" for commit in _held(repository, lost.shallow)]
    with packs.packed(repository, [*cuts, *wanted]) as pack:
        request = ReturnObjects(project=lost.project, shelf=lost.shelf, index_size=pack.index_size)
        with connection.open(request) as call:
            for chunk in pack.chunks:
                call.send(chunk)
            call.end()
            call.result()


def _held(repository: Repository, ids: list[str]) -> list[str]:
    asked = "".join(f"{oid}\n" for oid in ids if _ID.fullmatch(oid)).encode()
    said = repository.git("cat-file", "--batch-check=%(objectname)", input=asked)
    return [line for line in said.split("\n") if _ID.fullmatch(line)]
