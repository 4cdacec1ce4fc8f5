"""Settings that a program gives, with the keys of `config.toml`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from hutch.client.config import schema
from hutch.client.config.folders import from_top
from hutch.client.config.mistakes import require_units
from hutch.client.config.readers import BadValue, at, path_name
from hutch.client.config.sources import Source
from hutch.core.config import Config
from hutch.errors import ConfigError, InvalidInput


def overridden(config: Config, values: Mapping[str, Any]) -> Config:
    """`values` on top of `config`, as a project's file goes on top of the user's. Not capped."""
    if not isinstance(values, Mapping):
        raise InvalidInput(f"`config` is a dictionary, not {type(values).__name__}")
    try:
        require_units(_as_parsed(values))
        settings = schema.project_settings(_as_parsed(values))
        from_top(settings, "")
        if "compose" in settings:
            with at("compose"):
                raise BadValue("only a file can have this key", hint="Use `hutch.read_compose`.")
        if "devcontainer" in settings:
            with at("devcontainer"):
                raise BadValue("only a file can have this key", hint="Put it in the config.")
    except BadValue as bad:
        hint = bad.hint or "It takes the keys of .hutch/config.toml."
        raise ConfigError(f"config: {path_name(bad.path)}: {bad.message}", hint=hint) from None
    below = Source(Path.cwd(), settings=msgspec.to_builtins(config))
    return Source(Path.cwd(), settings=settings).config(below)


def _as_parsed(value: object) -> object:
    """A file has no tuples or paths, and leaves out a key that has no value."""
    if isinstance(value, Mapping):
        return {str(key): _as_parsed(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_as_parsed(item) for item in value]
    return str(value) if isinstance(value, Path) else value
