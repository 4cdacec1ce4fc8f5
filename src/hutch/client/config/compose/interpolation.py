"""Compose's `$NAME` and `${NAME...}`."""

import re
from collections.abc import Callable

from hutch.errors import InvalidInput

Lookup = Callable[[str], str | None]

_MOST_LEVELS = 20
_MOST_CHARACTERS = 128 << 10
"""The kernel takes no longer variable or argument."""
_START = re.compile(r"\$(?:(\$)|([A-Za-z_]\w*)|\{)", re.ASCII)
_BRACED = re.compile(r"([A-Za-z_]\w*)(?:\}|(:?[-+?]))", re.ASCII)
_BRACE = re.compile(r"[{}]")


class Required(InvalidInput):
    """A `${NAME?...}` has no value."""


def interpolate(
    template: str, lookup: Lookup, on_unset: Callable[[str], object] = id, level: int = 0
) -> str:
    """`on_unset` hears of each variable that has neither a value nor a default."""
    if level > _MOST_LEVELS:
        raise InvalidInput(f"its variables are nested more than {_MOST_LEVELS} levels deep")
    parts, position, length = [], 0, 0
    while found := _START.search(template, position):
        parts.append(template[position : found.start()])
        name, operator, argument, position = found[2], None, "", found.end()
        if not (found[1] or name):
            name, operator, argument, position = _braced(template, position)
        value = "$" if found[1] else lookup(name)
        if operator:
            is_set = bool(value) if operator[0] == ":" else value is not None
            if is_set == (operator[-1] == "+"):
                value = interpolate(argument, lookup, on_unset, level + 1)
            if operator[-1] == "?" and not is_set:
                raise Required(
                    f"the variable {name} needs a value" + (f": {argument}" if argument else ""),
                    hint="Set it in `.env`, or under `env` in the config's `[compose]`.",
                )
        elif value is None:
            on_unset(name)
        parts.append(value or "")
        if (length := length + len(parts[-1])) > _MOST_CHARACTERS:
            raise InvalidInput(f"its variables make it longer than {_MOST_CHARACTERS >> 10} KB")
    return "".join(parts) + template[position:]


def _braced(template: str, start: int) -> tuple[str, str | None, str, int]:
    """The name, the operator, its argument and the end of the `${...}` that is open at `start`."""
    if found := _BRACED.match(template, start):
        if not found[2]:
            return found[1], None, "", found.end()
        depth, end = 1, None
        for brace in _BRACE.finditer(template, found.end()):
            depth += 1 if brace[0] == "{" else -1
            end = brace.start() if brace[0] == "}" else end
            if not depth:
                break
        if end is not None:
            return found[1], found[2], template[found.end() : end], end + 1
    raise InvalidInput(
        "a `${` starts no variable",
        hint="Write `${NAME}` or `${NAME:-default}`, or `$$` for a `$`.",
    )
