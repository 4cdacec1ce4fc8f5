"""What is pushed beside a branch and its records, and what is noted about a pulled one."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from hutch.core.config import Config
from hutch.core.names import check_name
from hutch.errors import Damaged, Untrusted
from hutch.wire.messages.git import ObjectId

if TYPE_CHECKING:
    from hutch.sdk.environment.base import Handle
    from hutch.sdk.project import Project

FORMAT = 1
MANIFEST_FILE = "environment.json"


class _Header(Struct):
    format: int


class Manifest(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    title: str
    base_ref: str
    base_commit: ObjectId
    base_dirty: ObjectId | None = None
    commit: ObjectId
    record: ObjectId
    config: Config
    """As it is now. The record of step 0 has the config that a replay starts from."""
    checkpoint: str | None = None


class Arrival(Struct, frozen=True, kw_only=True):
    """A pulled environment that awaits `hutch trust`."""

    manifest: Manifest
    remote: str
    created: datetime
    """Tells it from a later environment of the same name."""


def shared_refs(env: str) -> tuple[str, str, str]:
    """On a remote: the branch, the records and the manifest."""
    folder = f"refs/hutch/shared/{check_name(env)}"
    return f"refs/heads/hutch/{env}", f"{folder}/records", f"{folder}/manifest"


def decode_manifest(data: bytes) -> Manifest:
    try:
        if msgspec.json.decode(data, type=_Header).format > FORMAT:
            raise Damaged("a newer Hutch pushed this environment", hint="Upgrade Hutch.")
        return msgspec.json.decode(data, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Damaged(
            f"the pushed {MANIFEST_FILE} is damaged: {error}", hint="Have it pushed again."
        ) from None


def arrival_path(project: "Project", env: str) -> Path:
    return project.home / "pulled" / project.repository.id / f"{check_name(env)}.json"


def read_arrival(env: "Handle") -> Arrival | None:
    with suppress(FileNotFoundError):
        arrival = msgspec.json.decode(arrival_path(env.project, env.id).read_bytes(), type=Arrival)
        if arrival.created == env.inspect().created:
            return arrival
    return None


def require_trusted(env: "Handle") -> None:
    if read_arrival(env):
        raise Untrusted(
            f"{env.id} was pulled and is not trusted yet",
            hint="Look at it with `hutch log` and `hutch diff`, then run `hutch trust`.",
        )
