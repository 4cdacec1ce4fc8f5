"""Where each environment's secrets come from, as saved on the user's side when it was made.

A worker can ask for the secrets again after a restart. What it gets then is decided by this file,
never by anything that the worker says.
"""

import os
from pathlib import Path

import msgspec

from hutch.core.config import Config
from hutch.core.names import check_name
from hutch.util.files import write_atomically


class SecretSources(msgspec.Struct, frozen=True, kw_only=True):
    """References to secrets. It holds none of their values."""

    runner: str
    secrets: dict[str, str] = {}
    databases: dict[str, str] = {}
    ssh_agent: str | None = None
    """The agent's socket at creation, or empty if there was none. None if it may not be used."""
    is_offline: bool = False
    """Its network is off, so it needs no mirrors."""


def sources_in(config: Config, runner: str) -> SecretSources:
    return SecretSources(
        runner=runner,
        secrets={name: secret.source for name, secret in config.secrets.items()},
        databases={name: database.url for name, database in config.databases.items()},
        ssh_agent=os.environ.get("SSH_AUTH_SOCK", "") if config.network.ssh_agent else None,
        is_offline=config.network.mode == "off",
    )


def read_sources(home: Path, project: str, env: str, runner: str) -> SecretSources:
    """Empty, unless this user created that environment on that runner."""
    try:
        sources = msgspec.json.decode(_path(home, project, env).read_bytes(), type=SecretSources)
    except (FileNotFoundError, msgspec.DecodeError):
        return SecretSources(runner=runner)
    return sources if sources.runner == runner else SecretSources(runner=runner)


def write_sources(home: Path, project: str, env: str, sources: SecretSources | None) -> None:
    """None, or empty sources, leave no file."""
    path = _path(home, project, env)
    if sources is None or sources == SecretSources(runner=sources.runner):
        path.unlink(missing_ok=True)
        return
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    write_atomically(path, msgspec.json.encode(sources))


def _path(home: Path, project: str, env: str) -> Path:
    # Both names can come from a worker, so neither goes into the path unchecked.
    return home / "grants" / f"{check_name(env)}.{project.encode().hex()[:160]}.json"
