"""Values in the form of `env` in a config: `$NAME` is an earlier variable, and `$$` is `$`."""

import re
from collections.abc import Mapping

from hutch.errors import ConfigError

REFERENCE = re.compile(r"\$(?:\$|\{(\w+)(?::-([^}]*))?\}|(\w+))", re.ASCII)

_MOST_CHARACTERS = 128 << 10
"""What Linux takes for one variable."""


def escaped(text: str) -> str:
    return text.replace("$", "$$")


def layered(below: Mapping[str, str], above: Mapping[str, str | None]) -> dict[str, str]:
    """One table that gives what setting `below` and then `above` would. None takes one out."""
    variables = dict(below)
    for name, value in above.items():
        if name in variables:
            names = list(variables)
            old = variables.pop(name)
            for later in names[names.index(name) + 1 :]:
                variables[later] = _with_value(variables[later], name, old)
            value = value and _with_value(value, name, old)
        if value is not None:
            variables[name] = value
    return variables


def _with_value(text: str, name: str, value: str) -> str:
    if "$" not in text:
        return text
    repeats = sum(name in (found[1], found[3]) for found in REFERENCE.finditer(text))
    if repeats * len(value) > _MOST_CHARACTERS:
        raise ConfigError(
            f"the variable {name} grows past 128 KB, with all that refers to it",
            hint="Refer to it less often in `containerEnv` and `remoteEnv`.",
        )

    def braced(found: re.Match[str]) -> str:  # What follows must not become part of a name.
        return f"${{{found[3]}}}" if found[3] else found[0]

    def replace(found: re.Match[str]) -> str:
        if name not in (found[1], found[3]):
            return braced(found)
        return REFERENCE.sub(braced, value) or escaped(found[2] or "")

    return REFERENCE.sub(replace, text)
