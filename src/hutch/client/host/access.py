"""What an environment is given from the user's side: secrets, mirrors, authorities, proxies.

A worker can ask for the secrets again after a restart. What it gets then is decided by the note
that this side kept at creation, never by anything that the worker says.
"""

import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from hutch.client.host.settings import survey
from hutch.core.config import Config, Network
from hutch.core.names import check_name
from hutch.core.network.certificates import merge_bundles
from hutch.errors import ConfigError, Refused
from hutch.wire.messages.network import Access, SupplyAccess

if TYPE_CHECKING:
    from hutch.sdk.environment.base import Handle
    from hutch.sdk.project import Project


class Grant(msgspec.Struct, frozen=True, kw_only=True):
    """Where an environment's secrets come from. It holds none of them."""

    runner: str
    secrets: dict[str, str] = {}
    databases: dict[str, str] = {}
    ssh_agent: str | None = None
    """The agent's socket at creation, which is empty if there was none."""


def access_for(project: "Project", config: Config, runner: str) -> Access:
    return _resolve(project, _grant_for(config, runner))


def remember_grant(env: "Handle", config: Config) -> None:
    _store(env, _grant_for(config, env.runner))


def inherit_grant(fork: "Handle", parent: "Handle") -> None:
    _store(fork, _grant_of(parent))


def forget_grant(env: "Handle") -> None:
    _path_of(env).unlink(missing_ok=True)


def supply_secrets(env: "Handle") -> None:
    access = _resolve(env.project, _grant_of(env))
    env.connection.call(env.request(SupplyAccess, access=access))


def read_grant(home: Path, project: str, env: str, runner: str) -> Grant:
    """An empty one, unless this user created that environment on that runner."""
    try:
        grant = msgspec.json.decode(_path(home, project, env).read_bytes(), type=Grant)
    except (FileNotFoundError, msgspec.DecodeError):
        return Grant(runner=runner)
    return grant if grant.runner == runner else Grant(runner=runner)


def check_destination(network: Network, host: str, port: int) -> None:
    """Raises unless an environment with these rules could send any request there."""
    from hutch.core.network.addresses import as_address, endpoint
    from hutch.core.network.policy import Place, Policy
    from hutch.core.network.rules import parse_host

    policy, host = Policy(network), parse_host(host)
    reason = policy.refusal(host, port)
    if not reason:
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except OSError:
            found = []  # Whoever connects reports that, or has a proxy.
        addresses = filter(None, (as_address(str(each[4][0])) for each in found))
        places: list[Place | None] = [Place(address) for address in addresses]
        for place in places or [None]:
            reason = reason or policy.refusal(host, port, place)
            if not reason and policy.judges_requests(host, port, place):
                reason = "only some requests may go there"
    if reason:
        raise Refused(
            f"the network rules refuse {endpoint(host, port)}: {reason}",
            hint="The user can add it with `hutch allow`, or to `network.allow` in the config.",
        )


def _grant_for(config: Config, runner: str) -> Grant:
    return Grant(
        runner=runner,
        secrets={name: secret.source for name, secret in config.secrets.items()},
        databases={name: database.url for name, database in config.databases.items()},
        ssh_agent=os.environ.get("SSH_AUTH_SOCK", "") if config.network.ssh_agent else None,
    )


def _resolve(project: "Project", grant: Grant) -> Access:
    access = survey(project.home, is_local=grant.runner == "local", progress=project.progress)
    if not (grant.secrets or grant.databases):
        return access
    from hutch.client.host.secrets import resolve, resolve_database

    root = project.repository.root
    databases = {name: resolve_database(name, url, root) for name, url in grant.databases.items()}
    return msgspec.structs.replace(
        access,
        secrets={name: resolve(name, source, root) for name, source in grant.secrets.items()},
        databases=databases,
        database_authorities=dict(
            filter(None, (_authority(url, root) for url in databases.values()))
        ),
    )


def _authority(url: str, root: Path) -> tuple[str, bytes] | None:
    from hutch.core.sql.urls import parse_database_url

    if not (path := parse_database_url(url).root_certificate):
        return None
    with suppress(OSError):
        if certificates := merge_bundles((root / os.path.expanduser(path)).read_bytes()):
            return path, certificates
    raise ConfigError(f"{path} holds no certificate", hint="Check `sslrootcert` in the URL.")


def _grant_of(env: "Handle") -> Grant:
    return read_grant(env.project.home, env.project.repository.id, env.id, env.runner)


def _store(env: "Handle", grant: Grant) -> None:
    if grant == Grant(runner=grant.runner):
        forget_grant(env)
        return
    path = _path_of(env)
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    path.write_bytes(msgspec.json.encode(grant))


def _path_of(env: "Handle") -> Path:
    return _path(env.project.home, env.project.repository.id, env.id)


def _path(home: Path, project: str, env: str) -> Path:
    # Both names can come from a worker.
    return home / "grants" / f"{check_name(env)}.{project.encode().hex()[:160]}.json"
