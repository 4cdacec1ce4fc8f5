"""What an environment is given from the user's side: secrets, mirrors, certificates, proxies."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from hutch.client.host.secret_sources import SecretSources
from hutch.client.host.secrets import resolve, resolve_database
from hutch.client.host.settings import read_host_settings
from hutch.core.network.certificates import merge_bundles
from hutch.core.runner_names import LOCAL
from hutch.core.sql.urls import parse_database_url
from hutch.core.streams import Progress
from hutch.errors import ConfigError
from hutch.wire.messages.network import Access


def resolve_access(sources: SecretSources, home: Path, root: Path, progress: Progress) -> Access:
    """Look up the secrets' values and this machine's settings. Relative paths start at `root`."""
    access = read_host_settings(home, is_local=sources.runner == LOCAL, progress=progress)
    if not (sources.secrets or sources.databases):
        return access
    databases = {name: resolve_database(name, url, root) for name, url in sources.databases.items()}
    return msgspec.structs.replace(
        access,
        secrets={name: resolve(name, source, root) for name, source in sources.secrets.items()},
        databases=databases,
        database_authorities=dict(
            filter(None, (_root_certificate(url, root) for url in databases.values()))
        ),
    )


def _root_certificate(url: str, root: Path) -> tuple[str, bytes] | None:
    if not (path := parse_database_url(url).root_certificate):
        return None
    with suppress(OSError):
        if certificates := merge_bundles((root / os.path.expanduser(path)).read_bytes()):
            return path, certificates
    raise ConfigError(f"{path} holds no certificate", hint="Check `sslrootcert` in the URL.")
