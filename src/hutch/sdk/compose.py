"""Compose files as settings, for a program that brings its own, such as an evaluation's task."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hutch.client.config.compose.key import with_composition
from hutch.errors import InvalidInput

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class ComposeSettings:
    config: dict[str, Any]
    """With the keys of `config.toml`, for `hutch.scratch` or `Project.create`."""
    entrypoint: list[str] | None
    """The main service's own entry point. An environment runs neither this nor `command`."""
    command: list[str] | None
    left_out: list[str]
    """What the files ask for, and `config` does not give."""


def read_compose(
    files: StrPath | Sequence[StrPath],
    *,
    main: str | None = None,
    env: Mapping[str, str] | None = None,
    folder: StrPath | None = None,
) -> ComposeSettings:
    """The settings of an environment that stands for the service `main`, with the others beside it.

    By default that is the service with `x-default: true`, the one named `default`, or the first.
    `env` has values for `${NAME}`, and relative paths start at `folder` or beside the first file.
    The files are trusted: the values of your variables and of `.env` go into the settings.
    """
    from hutch.client.config.compose import reader  # Slow to import.

    paths = [Path(each) for each in ([files] if isinstance(files, str | os.PathLike) else files)]
    if not paths:
        raise InvalidInput("`files` is empty", hint="Name a compose file.")
    start = None if folder is None else Path(folder)
    found = reader.read_compose(paths, None, main=main or "", env=env or {}, folder=start)
    service, config = found.main, with_composition({}, found)
    config |= {"limits": service["limits"]} if service["limits"] else {}
    config |= {"network": {"mode": "off"}} if service["offline"] else {}
    left_out = [*found.unsupported, *found.beyond_the_environment]
    return ComposeSettings(config, service.get("entrypoint"), service.get("command"), left_out)
