"""Changes to an agent's settings that can be made twice, and taken back."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from hutch.integrations.agents.documents import Document, unusable

_ABSENT: Any = object()


class Setting(Struct, frozen=True):
    kind: Literal["entry", "value", "default", "item"]
    """An `entry` is a table of Hutch's own, in which the user may add keys. A `value` is one of
    the agent's switches, and a `default` is made only where there is none. An `item` goes into a
    list."""
    keys: tuple[str, ...]
    value: Any
    mark: str | None = None
    """Text that tells an item of Hutch's, whatever else it holds."""


class Made(Struct, frozen=True):
    """A setting that was made, with what taking it back needs."""

    setting: Setting
    found: int
    """How many of its keys were there before."""
    before: Any = None


def make(path: Path, document: Document, setting: Setting) -> Made | None:
    """None if the user had it so already."""
    keys, value = setting.keys, setting.value
    found, now = _look_up(document, keys)
    expected = dict if found < len(keys) else {"entry": dict, "item": list}.get(setting.kind)
    if expected and now is not None and not isinstance(now, expected):
        shape = "a list" if expected is list else "a table"
        raise unusable(path, f"{'.'.join(keys[:found])} is not {shape}")
    if found < len(keys) or now is None:
        value = [value] if setting.kind == "item" else value
        depth = found if now is None else found + 1
        for key in reversed(keys[depth:]):
            value = {key: value}
        document.put(keys[:depth], value)
    elif setting.kind == "entry":
        for key in value:
            if now.get(key, _ABSENT) != value[key]:
                document.put((*keys, key), value[key])
    elif setting.kind == "item":
        index = _index(now, setting)
        if index is not None and now[index] == value:
            return Made(setting, found) if setting.mark else None
        document.put((*keys, len(now) if index is None else index), value)
    elif now == value or setting.kind == "default":
        return None
    else:
        before = msgspec.to_builtins(now.unwrap() if hasattr(now, "unwrap") else now)
        document.put(keys, value)
        return Made(setting, found, before)
    return Made(setting, found)


def take_back(document: Document, made: Made) -> None:
    """A switch that the user has changed since stays as they left it."""
    setting, keys = made.setting, made.setting.keys
    found, now = _look_up(document, keys)
    if found < len(keys) or (setting.kind in ("value", "default") and now != setting.value):
        return
    if setting.kind == "item":
        if not isinstance(now, list) or (index := _index(now, setting)) is None:
            return
        document.delete((*keys, index))
    elif made.before is not None:
        document.put(keys, made.before)
    else:
        document.delete(keys)
    for depth in range(len(keys), made.found, -1):
        found, parent = _look_up(document, keys[:depth])
        if found == depth and parent in ({}, []):
            document.delete(keys[:depth])


def reconcile(
    path: Path, document: Document, earlier: Sequence[Made], wanted: Sequence[Setting]
) -> list[Made]:
    """Make the wanted settings, and take back those made earlier that are not among them."""
    known = {_identity(made.setting): made for made in earlier}
    kept = []
    for setting in wanted:
        made = make(path, document, setting)
        if old := known.pop(_identity(setting), None):
            made = replace(old, setting=setting)
        if made:
            kept.append(made)
    for made in reversed(known.values()):
        take_back(document, made)
    return kept


def _identity(setting: Setting) -> tuple[object, ...]:
    return setting.keys, setting.kind == "item" and (setting.mark or setting.value)


def _look_up(document: Document, keys: Sequence[str]) -> tuple[int, Any]:
    """How many of the keys lead on, and the value that they lead to."""
    node = document.value()
    for found, key in enumerate(keys):
        if not isinstance(node, dict) or key not in node:
            return found, node
        node = node[key]
    return len(keys), node


def _index(items: list[Any], setting: Setting) -> int | None:
    for index, item in enumerate(items):
        if item == setting.value or (setting.mark and setting.mark in str(item)):
            return index
    return None
