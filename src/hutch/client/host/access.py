"""What an environment is given from the user's side: secrets, mirrors, certificates, proxies."""

from pathlib import Path

import msgspec

from hutch.client.host.database_tls import with_database_tls
from hutch.client.host.secret_sources import SecretSources
from hutch.client.host.secrets import resolve, resolve_database
from hutch.client.host.settings import read_host_settings
from hutch.core.runner_names import LOCAL
from hutch.core.streams import Progress
from hutch.wire.messages.network import Access


def resolve_access(sources: SecretSources, home: Path, root: Path, progress: Progress) -> Access:
    """Look up the secrets' values and this machine's settings. Relative paths start at `root`."""
    access = read_host_settings(
        home, is_local=sources.runner == LOCAL, is_offline=sources.is_offline, progress=progress
    )
    if not (sources.secrets or sources.databases):
        return access
    databases = {name: resolve_database(name, url, root) for name, url in sources.databases.items()}
    access = msgspec.structs.replace(
        access,
        secrets={name: resolve(name, source, root) for name, source in sources.secrets.items()},
        databases=databases,
    )
    return with_database_tls(access, root) if databases else access
