"""What people type into a config without meaning it. No I/O."""

import re
from typing import Any, get_args

from msgspec.structs import fields

from hutch.client.config.readers import BadValue, KeyPath, at
from hutch.core.config import NOT_A_KEY, ProjectFile, Section

_LEAST_BYTES = 1 << 20
"""A smaller size without a unit was meant in megabytes or gigabytes."""
_NEVER_A_CHECK = {
    **dict.fromkeys(("image", "workdir", "runner"), r"(?s).*"),
    "compose": r"\S+\.ya?ml",
    "devcontainer": r"\S+\.json",
    "shell": r"(/\S*/)?(a|ba|da|z|fi)?sh",
}
"""Each key with the values that are no command. `compose = "docker compose config"` is a check."""

TOP_KEYS = frozenset(
    each.encode_name
    for each in fields(ProjectFile)
    if NOT_A_KEY not in get_args(each.type)
    and not (isinstance(each.default, Section) or callable(each.default_factory))
)
"""The keys that come before the first table of a file."""


def require_units(values: Any) -> None:
    limits = values.get("limits")
    for key, unit in (("memory", "M"), ("disk", "G")) if isinstance(limits, dict) else ():
        given = str(limits.get(key)).strip()
        if re.fullmatch(r"\d{1,9}(\.\d+)?", given) and 0 < float(given) < _LEAST_BYTES:
            unit = "G" if float(given) < 100 else "M" if float(given) > 1000 else unit
            with at("limits", key):
                raise BadValue(f"{given} has no unit", hint=f'Give one, as in "{given}{unit}".')


def suspects(values: Any) -> list[KeyPath]:
    """The entries that the reader would accept, though they look like keys of the config."""
    return [
        (table, key)
        for table in ("env", "checks")
        if isinstance(values.get(table), dict)
        for key, value in values[table].items()
        if (key in TOP_KEYS if table == "env" else _is_no_check(key, value))
    ]


def _is_no_check(key: str, value: object) -> bool:
    return key in _NEVER_A_CHECK and bool(re.fullmatch(_NEVER_A_CHECK[key], str(value)))


def misplaced(path: KeyPath, line: str) -> BadValue | None:
    """In TOML, a key that is added at the end of a file belongs to the last table."""
    if not (len(path) > 1 and path[-1] in TOP_KEYS and re.match(rf"\s*{path[-1]}\s*=", line)):
        return None
    hint = "Move it above the first line in square brackets."
    if path in suspects({path[0]: {path[-1]: None}}):
        hint += f' If it belongs where it is, put its name in quotes: "{path[-1]}" = ...'
    table = ".".join(key for key in path[:-1] if isinstance(key, str))
    return BadValue(f"`{path[-1]}` comes after [{table}], and so belongs to that table", hint=hint)
