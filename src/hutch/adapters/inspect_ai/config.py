"""A task's sandbox config as the keys of Hutch's config. What has no equal there is refused."""

import json
import os
import re
import tempfile
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inspect_ai.util import (
    ComposeConfig,
    SandboxEnvironmentConfigType,
    is_dockerfile,
)

import hutch
from hutch.adapters._docker import built_from
from hutch.errors import ConfigError

CONFIG_FILES = [
    *("hutch.toml", "compose.yaml", "compose.yml"),
    *("docker-compose.yaml", "docker-compose.yml", "Dockerfile"),
]

_OFFLINE = {"network": {"mode": "off"}}
"""As in Inspect's Docker sandbox, unless the task says otherwise."""

_IDLE_COMMAND = re.compile(r"((/bin/)?(ba)?sh -c )?(tail -f /dev/null|sleep inf(inity)?)")


@dataclass(frozen=True)
class Plan:
    """How to make a sample's environment."""

    config: dict[str, Any]
    use_entrypoint: bool = False
    command: list[str] | None = None
    """What the entrypoint is given, unless that only keeps a container running."""


def plan_for(config: SandboxEnvironmentConfigType | None, metadata: Mapping[str, object]) -> Plan:
    if config is None:
        return Plan(dict(_OFFLINE))
    if isinstance(config, ComposeConfig):
        return _from_object(config)
    if not isinstance(config, str):
        raise _unsupported(f"a config of type {type(config).__name__}")
    file = Path(config).absolute()
    if not file.is_file():
        raise ConfigError(
            f"the sandbox config {config!r} is not a file",
            hint="Name a hutch.toml, a Compose file or a Dockerfile. An image goes inside it.",
        )
    if is_dockerfile(config):
        return Plan({**_OFFLINE, "image": built_from(file, file.parent)}, use_entrypoint=True)
    if file.suffix == ".toml":
        return Plan({**_OFFLINE, **_from_toml(file)})
    if file.suffix not in (".yaml", ".yml"):
        raise _unsupported(f"the config {file.name}")
    variables = {
        f"SAMPLE_METADATA_{key.replace(' ', '_').upper()}": str(value)
        for key, value in metadata.items()
    }
    return _from_compose(file, file.parent, variables)


def _from_toml(file: Path) -> dict[str, Any]:
    try:
        config = tomllib.loads(file.read_text("utf-8-sig"))
    except ValueError as error:
        raise ConfigError(f"{file}: {error}") from None
    kind, _, path = str(config.get("image")).partition(":")
    if kind in ("oci", "docker-archive", "rootfs", "dockerfile"):
        config["image"] = f"{kind}:{os.path.join(file.parent, path)}"
    return config


def _from_object(compose: ComposeConfig) -> Plan:
    """Its values are final, so nothing in them is interpolated."""
    values = compose.model_dump(mode="json", by_alias=True, exclude_none=True)
    with tempfile.NamedTemporaryFile("w", suffix=".yaml", encoding="utf-8") as file:
        file.write(json.dumps(values, indent=1, ensure_ascii=False).replace("$", "$$"))
        file.flush()
        return _from_compose(Path(file.name), Path.cwd(), {})


def _from_compose(file: Path, folder: Path, variables: Mapping[str, str]) -> Plan:
    found = hutch.read_compose(file, env=variables, folder=folder)
    if found.left_out:
        raise _unsupported(f"this of a Compose file: {', '.join(found.left_out)}")
    words = [*(found.entrypoint or ()), *(found.command or ())]
    is_idle = _IDLE_COMMAND.fullmatch(" ".join(words)) or (
        found.entrypoint is not None and not words
    )
    return Plan(found.config, found.entrypoint is None, None if is_idle else words)


def _unsupported(what: str) -> ConfigError:
    return ConfigError(
        f"the hutch sandbox does not support {what}",
        hint="Describe the sandbox in a hutch.toml beside the task, or use another sandbox.",
    )
