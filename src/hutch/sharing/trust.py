"""The note in the user's state folder that a pulled environment has not been trusted yet."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.connection.project import ProjectContext
from hutch.core.names import check_name
from hutch.errors import Untrusted
from hutch.sharing.manifest import Manifest
from hutch.util.files import write_atomically


class PendingTrust(Struct, frozen=True, kw_only=True):
    manifest: Manifest
    remote: str
    created: datetime
    """When the environment was created, to tell it from a later one of the same name."""
    trusted_step: int | None = None
    """If the pull moved a trusted environment forward: its last step before that."""


def write_pending_trust(
    env: EnvironmentConnection, manifest: Manifest, remote: str, trusted_step: int | None = None
) -> None:
    pending = PendingTrust(
        manifest=manifest, remote=remote, created=env.inspect().created, trusted_step=trusted_step
    )
    write_atomically(_path(env), msgspec.json.encode(pending), parents=True)


def read_pending_trust(env: EnvironmentConnection) -> PendingTrust | None:
    with suppress(FileNotFoundError):
        pending = msgspec.json.decode(_path(env).read_bytes(), type=PendingTrust)
        if pending.created == env.inspect().created:
            return pending
    return None


def remove_pending_trust(env: EnvironmentConnection) -> None:
    _path(env).unlink(missing_ok=True)


def has_pending_trust(project: ProjectContext) -> bool:
    """Whether any environment may await trust. Asks no worker."""
    return any(_folder(project).glob("*.json"))


def require_trusted(env: EnvironmentConnection) -> None:
    if read_pending_trust(env):
        raise Untrusted(
            f"{env.id} was pulled and is not trusted yet",
            hint="Look at it with `hutch log` and `hutch diff`, then run `hutch trust`.",
        )


def _folder(project: ProjectContext) -> Path:
    return project.home / "pulled" / project.id


def _path(env: EnvironmentConnection) -> Path:
    return _folder(env.project) / f"{check_name(env.id)}.json"
