"""What an environment is given from the user's side: secrets, mirrors, certificates, proxies."""

import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from hutch.client.host.secret_sources import SecretSources, read_sources
from hutch.client.host.settings import survey
from hutch.core.config import Network
from hutch.core.network.certificates import merge_bundles
from hutch.errors import ConfigError, Refused
from hutch.wire.connection import Progress
from hutch.wire.messages.network import Access

if TYPE_CHECKING:
    from hutch.client.connection.environment import EnvironmentConnection

read_grant = read_sources


def inherit_grant(fork: "EnvironmentConnection", parent: "EnvironmentConnection") -> None:
    fork.save_secret_sources(parent.secret_sources())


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


def resolve_access(sources: SecretSources, home: Path, root: Path, progress: Progress) -> Access:
    """Look up the secrets' values and this machine's settings. Relative paths start at `root`."""
    access = survey(home, is_local=sources.runner == "local", progress=progress)
    if not (sources.secrets or sources.databases):
        return access
    from hutch.client.host.secrets import resolve, resolve_database

    databases = {name: resolve_database(name, url, root) for name, url in sources.databases.items()}
    return msgspec.structs.replace(
        access,
        secrets={name: resolve(name, source, root) for name, source in sources.secrets.items()},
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
