"""The ways to name a dev container feature."""

import re
from contextlib import suppress
from pathlib import PurePosixPath
from urllib.parse import SplitResult, urlsplit

from hutch.core.image_names import RegistryName, parse_image
from hutch.core.network.addresses import is_loopback
from hutch.core.network.rules import parse_host
from hutch.errors import InvalidInput

_DOCKER_FEATURES = ("docker-in-docker", "docker-outside-of-docker", "docker-from-docker")


def parse_feature(reference: str) -> RegistryName | SplitResult | PurePosixPath:
    """A name in a registry, the URL of an archive, or a folder."""
    if not reference.isprintable():
        raise InvalidInput(f"{reference!r:.200} cannot name a feature")
    if reference.startswith(("./", "../")):
        return PurePosixPath(reference)
    with suppress(InvalidInput, ValueError):
        if "://" in reference:
            url = urlsplit(reference)
            is_secure = url.scheme == "https" or (
                url.scheme == "http" and is_loopback(url.hostname or "")
            )
            if is_secure and url.hostname and url.port != 0 and not url.username:
                parse_host(url.hostname)
                return url
        elif name := _in_registry(reference):
            return name
    raise InvalidInput(
        f"{reference!r:.200} cannot name a feature",
        hint="Give REGISTRY/PATH:VERSION, an https URL of a .tgz, or a folder that begins with "
        "`./`. An old short name needs its registry, which containers.dev/features shows.",
    )


def _in_registry(reference: str) -> RegistryName | None:
    """As the reference CLI reads it, which takes an empty tag too."""
    name = parse_image(reference.lower().removesuffix(":"))
    if not (isinstance(name, RegistryName) and name.host):
        return None
    # That collection has moved, and many projects still have its old name.
    return name._replace(path=re.sub("^devcontainers-contrib/", "devcontainers-extra/", name.path))


def host_of(reference: str) -> str | None:
    """Where a feature comes from, with an IPv6 address in brackets. None for a folder."""
    name = parse_feature(reference)
    if isinstance(name, SplitResult):
        return f"[{name.hostname}]" if ":" in (name.hostname or "") else name.hostname
    return name.host if isinstance(name, RegistryName) else None


def without_version(reference: str) -> str:
    """What `installsAfter` and `overrideFeatureInstallOrder` compare."""
    name = parse_feature(reference)
    return name.repository if isinstance(name, RegistryName) else reference


def provides_docker(reference: str) -> bool:
    """Whether it is a feature whose only job is to give the container a Docker engine."""
    name = re.split("[:@]", reference.rstrip("/").rpartition("/")[2])[0].lower()
    return name in _DOCKER_FEATURES
