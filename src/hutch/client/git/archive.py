"""The records of merged work, which outlive their environment in the user's repository."""

from datetime import UTC, datetime
from typing import NamedTuple

from hutch.client.git.refs import ARCHIVE, update_refs
from hutch.client.git.repository import Repository
from hutch.wire.messages.git import Tips


class Archive(NamedTuple):
    env: str
    record: str
    """The commit that holds the newest record."""
    updated: datetime


def archive_records(repository: Repository, env: str, tips: Tips) -> None:
    """The branch is archived too, since the records name its commits."""
    folder = _folder(env, tips.record)
    update_refs(repository, {f"{folder}/records": tips.record, f"{folder}/branch": tips.commit})


def list_archives(repository: Repository) -> list[Archive]:
    """Newest first. An id that was used again is there more than once."""
    layout = "--format=%(refname:lstrip=3) %(objectname) %(committerdate:unix)"
    listed = repository.git(
        "for-each-ref", "--sort=-committerdate", layout, f"{ARCHIVE}/*/*/records"
    )
    return [
        Archive(name.partition("/")[0], record, datetime.fromtimestamp(int(seconds or 0), UTC))
        for name, record, seconds in (line.split(" ") for line in listed.split("\n") if line)
    ]


def delete_archive(repository: Repository, archive: Archive) -> None:
    update_refs(repository, dict.fromkeys(repository.refs(_folder(archive.env, archive.record))))


def _folder(env: str, record: str) -> str:
    return f"{ARCHIVE}/{env}/{record[:12]}"
