"""Checks on a whole `Config`, wherever it came from."""

import msgspec
from msgspec.structs import replace

from hutch.client.config import schema
from hutch.client.config.folders import from_top
from hutch.client.config.readers import BadValue, Table, path_name
from hutch.core.config import Config
from hutch.core.environments import MOST_PORTS, MOST_SERVICES
from hutch.core.services import forwarded_ports
from hutch.core.text import one_line
from hutch.errors import ConfigError, Damaged


def check_counts(config: Config) -> None:
    """For a new environment only: one that an earlier release made with more must keep working."""
    if len(config.services) > MOST_SERVICES:
        raise ConfigError(
            f"the config has {len(config.services):,} services, "
            f"and an environment can have at most {MOST_SERVICES} services",
            hint="Take some out of `services`, or start them with `hutch exec --background`.",
        )
    ports = {
        *config.ports,
        *(port for each in config.services.values() for port in forwarded_ports(each)),
    }
    if len(ports) > MOST_PORTS:
        raise ConfigError(
            f"the config has {len(ports):,} ports, "
            f"and an environment can forward at most {MOST_PORTS} ports",
            hint="Take some out of `ports`. Those of the services count too.",
        )


def check_pulled(config: Config) -> None:
    """Holds it to the rules of a config file. Decoding has checked only the types."""
    # No file has these, and they can only make a bound stricter.
    network, limits = replace(config.network, untrusted=()), replace(config.limits, untrusted=())
    plain = replace(config, network=network, limits=limits, config_folder="")
    values = msgspec.json.decode(msgspec.json.encode(plain))
    # They are checked like the features of a file.
    installed: Table = {each.reference: {} for each in config.container.features}
    values |= {"features": config.features | installed}
    values.pop("container", None)
    hint = "Ask its sender to push it again. You can still read and merge its work."
    try:
        settings = from_top(schema.project_settings(values), "")
    except BadValue as bad:
        problem = one_line(f"{path_name(bad.path)}: {bad.message}", 300)
        raise Damaged(f"the pulled config is not valid: {problem}", hint=hint) from None
    # The reader normalises paths, but the config is used as it came.
    if settings.get("workdir") != values.get("workdir"):
        raise Damaged(f"the pulled config has the workspace {config.workdir!r}", hint=hint)
    links = config.container.links
    for path in (
        config.config_folder,
        *config.caches,
        *links,
        *links.values(),
        *config.container.sockets,
        *(mount.to for mount in config.mounts),
    ):
        if ".." in path.split("/"):
            raise Damaged(f"the pulled config has `..` in the path {path!r}", hint=hint)
