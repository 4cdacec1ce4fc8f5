"""A task's sandbox config as the keys of Hutch's config. What has no equal there is refused."""

import os
import re
import shlex
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inspect_ai.util import (
    ComposeConfig,
    SandboxEnvironmentConfigType,
    is_dockerfile,
    parse_compose_yaml,
)

from hutch.adapters._docker import built_from
from hutch.errors import ConfigError

CONFIG_FILES = [
    *("hutch.toml", "compose.yaml", "compose.yml"),
    *("docker-compose.yaml", "docker-compose.yml", "Dockerfile"),
]

_OFFLINE = {"network": {"mode": "off"}}
"""As in Inspect's Docker sandbox, unless the task says otherwise."""

_WITHOUT_EFFECT = ("init", "pull_policy", "stdin_open", "stop_grace_period", "tty")
_IDLE_COMMAND = re.compile(r"((/bin/)?(ba)?sh -c )?(tail -f /dev/null|sleep inf(inity)?)")
_VARIABLE = re.compile(r"\$(?:(\$)|(\w+)|\{(\w+)(?:(:?-)([^${}]*))?\}|\{)")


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
        return _from_compose(_dump(config), Path.cwd())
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
    variables = dict(os.environ)
    for key, value in metadata.items():
        variables[f"SAMPLE_METADATA_{key.replace(' ', '_').upper()}"] = str(value)
    return _from_compose(_interpolated(_dump(parse_compose_yaml(config)), variables), file.parent)


def _from_toml(file: Path) -> dict[str, Any]:
    try:
        config = tomllib.loads(file.read_text("utf-8-sig"))
    except ValueError as error:
        raise ConfigError(f"{file}: {error}") from None
    kind, _, path = str(config.get("image")).partition(":")
    if kind in ("oci", "docker-archive", "rootfs", "dockerfile"):
        config["image"] = f"{kind}:{os.path.join(file.parent, path)}"
    return config


def _dump(compose: ComposeConfig) -> dict[str, Any]:
    return compose.model_dump(by_alias=True, exclude_unset=True)


def _interpolated(value: Any, variables: Mapping[str, str]) -> Any:
    def expand(found: re.Match[str]) -> str:
        dollar, bare, braced, operator, default = found.groups()
        if not (dollar or bare or braced):
            raise _unsupported(f"the substitution in {found.string!r}")
        text = dollar or variables.get(bare or braced)
        return str(default or "") if text is None or (operator == ":-" and not text) else text

    if isinstance(value, dict):
        return {key: _interpolated(each, variables) for key, each in value.items()}
    if isinstance(value, list):
        return [_interpolated(each, variables) for each in value]
    return _VARIABLE.sub(expand, value) if isinstance(value, str) else value


def _from_compose(compose: dict[str, Any], folder: Path) -> Plan:
    """Each key is removed as it is used, so the keys that remain are those to refuse."""
    services = compose.pop("services")
    if len(services) != 1:
        raise _unsupported(f"several services ({', '.join(services)})")
    [service] = services.values()
    config = {
        "image": _image(service, folder),
        "workdir": service.pop("working_dir", None),
        "user": service.pop("user", None),
        "env": _variables(service.pop("environment", None) or {}),
        "limits": _limits(service),
    }
    if service.get("network_mode") in ("none", "bridge"):
        config |= _OFFLINE if service.pop("network_mode") == "none" else {}
    command = service.pop("command", None) or []
    words = shlex.split(command) if isinstance(command, str) else command
    for key in _WITHOUT_EFFECT:
        service.pop(key, None)
    if refused := [*_keys(compose), *_keys(service)]:
        raise _unsupported(", ".join(f"`{key}`" for key in refused) + " of a Compose file")
    return Plan(
        {key: value for key, value in config.items() if value},
        use_entrypoint=True,
        command=None if _IDLE_COMMAND.fullmatch(" ".join(words)) else words,
    )


def _image(service: dict[str, Any], folder: Path) -> str:
    image, build = service.pop("image", None), service.get("build")
    if build is None:
        if not image:
            raise ConfigError("the Compose file's service has neither `image` nor `build`")
        return str(image)
    if isinstance(build, str):
        build = service["build"] = {"context": build}
    context = folder / (build.pop("context", None) or ".")
    return built_from(context / (build.pop("dockerfile", None) or "Dockerfile"), context)


def _variables(given: list[str] | dict[str, str | None]) -> dict[str, str]:
    if isinstance(given, list):
        parts = (each.partition("=") for each in given)
        given = {name: value if equals else None for name, equals, value in parts}
    values = {name: os.environ.get(name) if each is None else each for name, each in given.items()}
    return {name: value.replace("$", "$$") for name, value in values.items() if value is not None}


def _limits(service: dict[str, Any]) -> dict[str, object]:
    deployed = ((service.get("deploy") or {}).get("resources") or {}).get("limits") or {}
    limits: dict[str, object] = {}
    for memory in filter(None, (service.pop("mem_limit", None), deployed.pop("memory", None))):
        limits["memory"] = int(memory) if memory.isdigit() else memory.upper().removesuffix("B")
    for cpus in filter(None, (service.pop("cpus", None), deployed.pop("cpus", None))):
        limits["cpus"] = float(cpus)
    if (processes := int(service.pop("pids_limit", None) or 0)) > 0:
        limits["processes"] = processes
    return limits


def _keys(table: Mapping[str, Any]) -> list[str]:
    """The names of the settings in a table, without extensions."""
    names = []
    for key, value in table.items():
        if key in ("build", "deploy", "resources", "limits") and isinstance(value, dict):
            names += [f"{key}.{name}" for name in _keys(value)]
        elif value is not None and not key.startswith("x-"):
            names.append(key)
    return names


def _unsupported(what: str) -> ConfigError:
    return ConfigError(
        f"the hutch sandbox does not support {what}",
        hint="Describe the sandbox in a hutch.toml beside the task, or use another sandbox.",
    )
