"""What an agent may name as an image, or as a place for one."""

from hutch.core.config import Network
from hutch.core.image_names import RegistryName, parse_image
from hutch.errors import Refused


def check_choice(reference: str, rules: Network) -> RegistryName:
    """Which host a short name leads to shows only on the way; see `escort`."""
    name = parse_image(reference)
    if not isinstance(name, RegistryName):
        raise Refused(
            f"{reference} is a path on the user's machine, which an agent cannot name",
            hint="Name an image in a registry, or ask the user.",
        )
    if name.host:
        from hutch.client.host.access import check_destination
        from hutch.core.network.addresses import is_loopback

        host = name.host.strip("[]")
        check_destination(rules, host, name.port or 443)
        if is_loopback(host) and not name.port:
            check_destination(rules, host, 80)
    return name
