"""From the names of compose files to a `Composition`."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from hutch.client.config.compose.composition import Composer, chosen, profiles_of
from hutch.client.config.compose.inputs import Inputs, Value, layered
from hutch.client.config.compose.model import Project
from hutch.client.config.compose.nodes import Place, Text
from hutch.client.config.compose.result import Composition
from hutch.client.config.compose.syntax import flag
from hutch.core.config import Files
from hutch.core.text import one_line
from hutch.errors import ConfigError


def read_compose(
    files: Sequence[Path],
    root: Path | None,
    *,
    services: Sequence[str] | None = None,
    without: Sequence[str] = (),
    profiles: Sequence[str] | None = None,
    main: str | None = None,
    env: Mapping[str, str] = {},
    folder: Path | None = None,
    bounds: Files | None = None,
) -> Composition:
    """`root` is the repository's top, and `Inputs` says what None means.

    `main` is the service that the environment stands for, and "" has one chosen. `env` wins over
    all other variables. Relative paths start at `folder`, or else beside the first file.
    """
    inputs = Inputs(root, bounds or Files())

    def absolute(path: Path) -> Path:
        if root and inputs.root and path.is_relative_to(root):  # The root may be behind a link.
            path = inputs.root / path.relative_to(root)
        return Path(os.path.abspath(path))

    files = [absolute(each) for each in files]
    folder = absolute(folder) if folder else files[0].parent
    given = {"PWD": str(folder), **env}
    variables = layered({name: Value(text) for name, text in given.items()}, inputs.shell())
    project = Project(inputs, [(each, None) for each in files], variables, folder=folder)
    if not project.names:
        raise Place(inputs.name_of(files[0]), 1).error("it has no services")
    if profiles:  # COMPOSE_PROFILES may be meant for another project, so it is not checked.
        with inputs.unnoted():
            _require_profiles(project, profiles)
    elif profiles is None and (value := project.variables.get("COMPOSE_PROFILES")):
        profiles = re.split(r"\s*,\s*", inputs.use(value, Text("", Place(".env", 1))).strip())
    main = _default_service(project) if main == "" else main
    if main in without:
        raise ConfigError(f"the service {main} is both `main` and in `without`")
    found = chosen(project, services, profiles or (), without, main)
    result = Composer(inputs, project, found, main).result
    if not found and services is None and not without:
        offered = {it.written: None for name in project.names for it in profiles_of(project, name)}
        if offered:
            result.unsupported.append(f"every service (set `profiles`: {' or '.join(offered)})")

    used = msgspec.json.encode([result.services, result.main]).decode()
    result.secrets = inputs.secrets_named(set(re.findall(r"\$\{(\w+)\}", used)))
    result.unsupported = list(dict.fromkeys([*result.unsupported, *inputs.unknown_keys]))
    mounted = (
        it.get("from") for each in result.services.values() for it in each.get("volumes", ())
    )
    paths = dict.fromkeys(filter(None, mounted))
    result.missing = [it for it in paths if root and not os.path.lexists(root / it)]
    result.unset = list(inputs.unset)
    result.local_variables = sorted(inputs.local_variables)
    result.reads = sorted(
        f"compose: reads your own file {inputs.name_of(each)}" for each in inputs.private_files
    )
    result.reads += (
        f"compose: {each} is too short or common to be a secret, and goes into records and pushes"
        for each in sorted(inputs.unmasked)
    )
    result.files = list(inputs.files)
    return result


def _require_profiles(project: Project, wanted: Sequence[str]) -> None:
    known = {it: it.written for name in project.names for it in profiles_of(project, name)}
    for each in wanted:
        if each != "*" and each not in known:
            raise ConfigError(
                f"the compose files have no profile {each!r}",
                hint=one_line(f"They have {', '.join(known.values()) or 'none'}.", 400),
            )


def _default_service(project: Project) -> str:
    """By the convention of Inspect AI."""
    marks = ((it, project.service(it, lambda key: key == "x-default")) for it in project.names)
    marked = next((name for name, service in marks if flag(service.get("x-default"))), None)
    return str(marked or ("default" if "default" in project.names else next(iter(project.names))))
