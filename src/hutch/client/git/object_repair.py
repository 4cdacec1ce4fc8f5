"""Restoring the git objects that a worker has lost, from the user's repository."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from hutch.client.git import packs
from hutch.client.git.repository import Repository
from hutch.errors import Error
from hutch.wire.connection import Connection
from hutch.wire.messages.maintenance import DropDamagedObjects, Fault, LostObjects, RestoreObjects

_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


def restore_lost_objects(
    connection: Connection, root_of: Callable[[str], Path | None]
) -> list[Fault]:
    """Returns the faults that were repaired. `root_of` finds a project's checkout by its id."""
    if not (found := connection.call(DropDamagedObjects())):
        return []
    for lost in found:
        if root := root_of(lost.project):
            with suppress(Error, OSError):
                _send(Repository.discover(root), connection, lost)
    left = {lost.project for lost in connection.call(DropDamagedObjects())}
    return [
        Fault(f"history {project}", "files of git were damaged or gone", "Nothing was lost.")
        for project in sorted({lost.project for lost in found} - left)
    ]


def _send(repository: Repository, connection: Connection, lost: LostObjects) -> None:
    wanted = _present(repository, lost.objects) if repository.id == lost.project else []
    if not wanted:
        return
    shallow = [f"--shallow {commit}" for commit in _present(repository, lost.shallow)]
    with packs.build_pack(repository, [*shallow, *wanted]) as pack:
        request = RestoreObjects(
            project=lost.project, namespace=lost.namespace, index_size=pack.index_size
        )
        with connection.open(request) as call:
            for chunk in pack.chunks:
                call.send(chunk)
            call.end()
            call.result()


def _present(repository: Repository, ids: list[str]) -> list[str]:
    request = "".join(f"{oid}\n" for oid in ids if _ID.fullmatch(oid)).encode()
    output = repository.git("cat-file", "--batch-check=%(objectname)", input=request)
    return [line for line in output.split("\n") if _ID.fullmatch(line)]
