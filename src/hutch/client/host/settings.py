"""The mirrors, proxies and certificates of the user's machine, for environments to use too."""

import os
from functools import lru_cache
from pathlib import Path
from urllib.parse import urlsplit

from hutch.client.host.mirrors import cached_mirrors
from hutch.client.host.package_managers import Mirrors
from hutch.client.host.proxies import user_proxies
from hutch.core.network.addresses import MACHINE, canonical_host, endpoint, is_loopback
from hutch.core.network.certificates import BUNDLE_VARIABLES, SYSTEM_BUNDLES, merge_bundles
from hutch.core.streams import Progress
from hutch.wire.messages.network import Access, HostSettings


def read_host_settings(
    home: Path, *, is_local: bool, is_offline: bool = False, progress: Progress = lambda line: None
) -> Access:
    """Everything but secrets. What is on this machine's loopback serves the local runner only."""
    found = Mirrors() if is_offline else cached_mirrors(home, progress)
    mirrors: dict[tuple[str, int], None] = {}

    def add_mirror(url: str) -> str | None:
        """Allow a mirror, and return its URL as seen from inside, without a login."""
        if not (parts := _host_and_port(url)) or (is_loopback(parts[0]) and not is_local):
            return None
        host, port = parts
        mirrors[host, port] = None
        parsed = urlsplit(url)
        inside = endpoint(MACHINE, port) if is_loopback(host) else parsed.netloc.rpartition("@")[2]
        return parsed._replace(netloc=inside).geturl()

    for url in found.urls:
        add_mirror(url)
    variables = {
        name: " ".join(filter(None, map(add_mirror, urls.split())))
        for name, urls in found.pip.items()
    }
    # pip accepts plain HTTP from localhost only, and this machine has another name inside.
    trusted = [*found.trusted_hosts, *([MACHINE] if MACHINE in str(variables) else [])]
    variables["PIP_TRUSTED_HOST"] = " ".join(trusted)
    variables["UV_INDEX_URL"] = variables.get("PIP_INDEX_URL", "")
    npm = {key: inside for key, url in found.npm.items() if (inside := add_mirror(url))}
    # Where DNS leads a public index to a cache, it leads that index's other hosts there too.
    public = {parts[0] for parts in map(_host_and_port, found.defaults) if parts}
    proxies, logins = user_proxies(is_local)
    return Access(
        host_settings=HostSettings(
            mirrors=tuple(mirrors),
            named_mirrors=tuple(sorted({host for host, _ in mirrors} - public)),
            variables={name: value for name, value in variables.items() if value},
            npm_settings=npm,
            proxies=proxies,
        ),
        certificates=_certificates(found.bundles),
        proxy_logins=logins,
    )


def _host_and_port(url: str) -> tuple[str, int] | None:
    try:
        parts = urlsplit(url)
        host = canonical_host(parts.hostname or "")
        return (host, parts.port or {"http": 80, "https": 443}[parts.scheme]) if host else None
    except (ValueError, KeyError):
        return None


def _certificates(bundles: list[str]) -> bytes:
    paths = [*filter(None, map(os.environ.get, BUNDLE_VARIABLES)), *bundles, *SYSTEM_BUNDLES]
    files = (path for path in dict.fromkeys(paths) if os.path.isfile(path))
    return _read_bundles(
        tuple((path, os.stat(path).st_mtime_ns) for path in files if os.access(path, os.R_OK))
    )


@lru_cache(2)
def _read_bundles(files: tuple[tuple[str, int], ...]) -> bytes:
    return merge_bundles(*(Path(path).read_bytes() for path, _ in files))
