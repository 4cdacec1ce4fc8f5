"""Which images an agent may name, and where it may write a checkpoint."""

import re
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


def lends_login(name: RegistryName, *, to_push: bool = False) -> bool:
    """Whether the user's own config lets an agent use this name with the user's rights."""
    settings = user_source().settings
    patterns = [
        *settings.get("checkpoints", ()),
        *(() if to_push else settings.get("agent_images", ())),
    ]
    # A checkpoint is used by its digest, which no pattern with a tag could match.
    if name.digest:
        patterns += [re.sub(r":[^/]*$", "", each) for each in settings.get("checkpoints", ())]
    return any(
        fnmatchcase(text, each) for each in patterns for text in (str(name), name.repository)
    )


def login_not_lent(name: RegistryName, *, to_push: bool) -> Refused:
    key = "checkpoints" if to_push else "agent_images"
    return Refused(
        "the registry wants a login, and the user has not lent theirs for this name",
        hint=f'Check the name. If it is right, the user can add "{name}" to `{key}` in their own '
        "config.",
    )
