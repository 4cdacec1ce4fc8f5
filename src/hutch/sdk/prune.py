"""Removing old environments, and the old records of merged ones."""

from datetime import UTC, datetime, timedelta

from msgspec import Struct

from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.connection.project import ProjectContext, list_environments
from hutch.client.git import archive
from hutch.errors import Error, InvalidInput
from hutch.sdk.deletion import delete, has_unmerged_work


class Pruned(Struct):
    deleted: list[str] = []
    records: list[str] = []
    """The deleted environments whose records are gone now too."""
    spared: dict[str, str] = {}
    """Old environments that stay, and why."""


def prune(
    project: ProjectContext, before: timedelta, *, force: bool = False, dry_run: bool = False
) -> Pruned:
    """Remove what has not changed for a time. Unmerged or running work needs `force`."""
    if not isinstance(before, timedelta):
        raise InvalidInput(f"`before` is a timedelta, not {type(before).__name__}")
    now, pruned = datetime.now(UTC), Pruned()
    for summary in list_environments(project)[0]:
        if now - summary.updated < before:
            continue
        env = EnvironmentConnection(project, summary.id, summary.runner)
        try:
            if not force and summary.running is not None:
                pruned.spared[env.id] = "a command is running in it"
            elif not force and has_unmerged_work(env):
                pruned.spared[env.id] = "it has work that is not merged"
            else:
                if not dry_run:
                    delete(env, force=True)
                pruned.deleted.append(env.id)
        except Error as error:
            pruned.spared[env.id] = error.message
    for archived in archive.list_archives(project.repository):
        if now - archived.updated >= before:
            if not dry_run:
                archive.delete_archive(project.repository, archived)
            if archived.env not in pruned.deleted:
                pruned.records.append(archived.env)
    return pruned
