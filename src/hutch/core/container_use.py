"""A config in the JSON form that container-use prints, for scripts and agents that expect it."""

from typing import Any

import msgspec

from hutch.core.config import Config
from hutch.core.services import script_of

_SHARED_KEYS = ("workdir", "image", "setup", "install", "env", "secrets", "services")


def as_container_use(config: Config) -> dict[str, Any]:
    """The settings that container-use has keys for. Like container-use, this omits empty ones."""
    services = [
        {
            "name": name,
            "image": service.image,
            "command": script_of(service.command),
            "exposed_ports": list(service.ports),
            "env": _assignments(service.env),
        }
        for name, service in config.services.items()
    ]
    return without_empty(
        {
            "workdir": config.workdir,
            "base_image": config.image,
            "setup_commands": list(config.setup),
            "install_commands": list(config.install),
            "env": _assignments(config.env),
            "secrets": _assignments({name: each.source for name, each in config.secrets.items()}),
            "services": [without_empty(service) for service in services],
        }
    )


def hutch_only_settings(config: Config) -> dict[str, Any]:
    """The settings that container-use has no key for."""
    settings: dict[str, Any] = msgspec.to_builtins(config)
    # The rest of `container` is how Hutch merges a dev container's parts.
    settings.pop("container", None)
    settings["start_commands"] = [each.script for each in config.container.start]
    return {key: value for key, value in settings.items() if value and key not in _SHARED_KEYS}


def without_empty(values: dict[str, Any]) -> dict[str, Any]:
    """Go writes a missing value as null or as an empty one."""
    return {key: value for key, value in values.items() if value not in (None, "", [])}


def _assignments(values: dict[str, str]) -> list[str]:
    return [f"{name}={value}" for name, value in values.items()]
