"""Which images an agent may name, and where it may write a checkpoint."""

from fnmatch import fnmatchcase

from hutch.client.config.sources import user_source
from hutch.client.host.destinations import check_destination
from hutch.core.config import Network
from hutch.core.image_names import RegistryName, parse_image
from hutch.core.network.addresses import is_loopback
from hutch.errors import Refused


def check_agent_image(reference: str, rules: Network) -> RegistryName:
    """A name without a host is checked later, by `registry_proxy`, when skopeo connects."""
    name = parse_image(reference)
    if not isinstance(name, RegistryName):
        raise Refused(
            f"{reference} is a path on the user's machine, which an agent cannot name",
            hint="Name an image in a registry, or ask the user.",
        )
    if name.host:
        host = name.host.strip("[]")
        check_destination(rules, host, name.port or 443)
        if is_loopback(host) and not name.port:
            check_destination(rules, host, 80)
    return name


def may_push_as_user(name: RegistryName) -> bool:
    """Whether the user's own config lets an agent write this name with their login."""
    patterns = user_source().settings.get("checkpoints", ())
    return any(
        fnmatchcase(str(name), each) or fnmatchcase(name.repository, each) for each in patterns
    )
