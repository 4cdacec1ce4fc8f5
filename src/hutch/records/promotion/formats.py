"""A set-up in the files that other tools read."""

import json
import os
import re
import shlex
from pathlib import Path

from hutch.core.config import Config
from hutch.core.variables import REFERENCE
from hutch.errors import ConfigError

_LOCAL_IMAGES = ("rootfs:", "oci:", "docker-archive:", "oci-archive:", "dockerfile:", "build:")


def dockerfile(config: Config, root: Path) -> str:
    """For a build whose context is the repository at `root`."""
    lines = [*_from_lines(config, root)]
    lines += (f"# Left out: the dev container feature {name}" for name in config.features)
    lines += (f"ENV {name}={_quoted(value)}" for name, value in config.env.items())
    lines.append(f"WORKDIR {config.workdir}")
    lines += map(_run, config.setup)
    lines.append("COPY . .")
    lines += [f"WORKDIR {config.start_folder}"] * bool(config.folder)
    lines += map(_run, config.install)
    if config.user:
        lines.append(f"USER {config.user}")
    return "\n".join(lines) + "\n"


def devcontainer(config: Config) -> str:
    # Only `remoteEnv` can refer to other variables.
    env = {name: REFERENCE.sub(_as_specified, value) for name, value in config.env.items()}
    remote = {name: value for name, value in env.items() if "${containerEnv:" in value}
    features = {
        f"../{name[2:]}".replace("../.devcontainer/", "./", 1) if name[0] == "." else name: options
        for name, options in config.features.items()
    }
    settings = {
        "image": _registry_image(config, "devcontainer.json"),
        "workspaceFolder": config.start_folder,
        "workspaceMount": f"source=${{localWorkspaceFolder}},target={config.workdir},type=bind",
        "features": features,
        "containerEnv": {name: value for name, value in env.items() if name not in remote},
        "remoteEnv": remote,
        "containerUser": config.user,
        "onCreateCommand": _chained(config.setup),
        "postCreateCommand": _chained(config.install),
        "forwardPorts": config.ports,
    }
    return json.dumps({key: value for key, value in settings.items() if value}, indent=2) + "\n"


def _as_specified(reference: re.Match[str]) -> str:
    braced, default, bare = reference.groups()
    if not (braced or bare):
        return "$"
    return "${" + ":".join(filter(None, ("containerEnv", braced or bare, default))) + "}"


def _from_lines(config: Config, root: Path) -> list[str]:
    if not (config.image or "").startswith("rootfs:"):
        return [f"FROM {_registry_image(config, 'Dockerfile')}"]
    archive = root / (config.image or "").removeprefix("rootfs:")
    if archive.is_relative_to(root):
        return ["FROM scratch", f"ADD {json.dumps([os.path.relpath(archive, root), '/'])}"]
    return [
        f"# Copy {json.dumps(str(archive))} into the build's context first.",
        "FROM scratch",
        f"ADD {json.dumps([archive.name, '/'])}",
    ]


def _registry_image(config: Config, file: str) -> str:
    image = config.image or "host"
    if image == "host" or image.startswith(_LOCAL_IMAGES) or len(image.split()) != 1:
        raise ConfigError(
            f"a {file} cannot start from the image {image!r}",
            hint="Work in an environment whose image is in a registry: `hutch create --image`.",
        )
    return image


def _run(command: str) -> str:
    # In the shell form, Docker reads a line break, `<<`, `\`, `[` and `--` as its own syntax.
    is_plain = command.isprintable() and "<<" not in command and not command.endswith("\\")
    if is_plain and not command.startswith(("[", "--")):
        return f"RUN {command}"
    return f"RUN {json.dumps(['/bin/sh', '-c', command])}"


def _quoted(value: str) -> str:
    if "\n" in value or "\r" in value:
        raise ConfigError(
            "a Dockerfile cannot set a variable to several lines", hint="Change it under [env]."
        )
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _chained(commands: tuple[str, ...]) -> str:
    """Each line has a shell of its own in Hutch, so one that is more than a call gets one here."""
    return " && ".join(
        f"sh -c {shlex.quote(each)}"
        if set(each) & set(";&|#\n") or each.startswith(("cd ", "export "))
        else each
        for each in commands
    )
