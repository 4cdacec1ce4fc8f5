"""Removing old environments, and the old records of merged ones."""

from datetime import UTC, datetime, timedelta

from msgspec import Struct

from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.connection.project import ProjectContext, list_environments
from hutch.client.git import archive
from hutch.errors import Error, InvalidInput
from hutch.sdk.deletion import delete_checked, losses_of


class Pruned(Struct):
    deleted: list[str] = []
    records: list[str] = []
    """The deleted environments whose records are gone now too."""
    spared: dict[str, str] = {}
    """Old environments that stay, and why."""


def prune(
    project: ProjectContext, before: timedelta, *, force: bool = False, dry_run: bool = False
) -> Pruned:
    """Remove what has not changed for a time. Work that would be lost needs `force`."""
    if not isinstance(before, timedelta):
        raise InvalidInput(f"`before` is a timedelta, not {type(before).__name__}")
    now, pruned = datetime.now(UTC), Pruned()
    for summary in list_environments(project)[0]:
        if now - summary.updated < before:
            continue
        env = EnvironmentConnection(project, summary.id, summary.runner)
        try:
            losses = None if force else losses_of(env)
            if losses and losses.text:
                pruned.spared[env.id] = f"it has {losses.text}"
            else:
                if not dry_run:
                    delete_checked(env, losses.step if losses else None)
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
