"""Idempotent, reversible changes to an agent's settings."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, field

from hutch.integrations.agents.documents import Document, cannot_change, parse

_ABSENT: Any = object()


class Setting(Struct, frozen=True):
    kind: Literal["entry", "value", "default", "item", "table"]
    """An `entry` is a table of Hutch's own, to which the user may add keys. A `value` replaces one
    of the agent's settings, a `default` is set only if there is none, and an `item` goes into a
    list. A `table` turns a string into a table that has it under the key `value`."""
    keys: tuple[str, ...]
    value: Any
    marker: str | None = field(default=None, name="mark")
    """Text that identifies an item as Hutch's, whatever else the item holds."""
    is_own: bool = False
    """It serves only Hutch, so it can be removed with no record of who added it."""
    confines: bool = False
    project: str | None = None
    """The repository that it is for, in a file that all repositories share."""

    @property
    def label(self) -> str:
        link = "with" if self.kind == "item" else "="
        return f"{'.'.join(self.keys)} {link} {json.dumps(self.value)}"


class AppliedSetting(Struct, frozen=True):
    """A setting that was applied, with what is needed to revert it."""

    setting: Setting
    existing_depth: int = field(name="found")
    """How many of its keys were there before."""
    before: Any = None


def apply(path: Path, text: str, wanted: Sequence[Setting]) -> tuple[str, list[AppliedSetting]]:
    document = parse(path, text)
    applied = [each for setting in wanted if (each := _apply(path, document, setting))]
    return document.text() if applied else text, applied


def revert(path: Path, text: str, applied: Sequence[AppliedSetting]) -> str:
    document = parse(path, text)
    before = document.text()
    for each in reversed(applied):
        _revert(document, each)
    return text if document.text() == before else document.text()


def not_among(earlier: Sequence[AppliedSetting], wanted: Sequence[Setting]) -> list[AppliedSetting]:
    identities = [_identity(setting) for setting in wanted]
    return [applied for applied in earlier if _identity(applied.setting) not in identities]


def is_present(path: Path, text: str, setting: Setting) -> bool:
    depth, current = _look_up(parse(path, text), setting.keys)
    if depth < len(setting.keys):
        return False
    if setting.kind == "item":
        return isinstance(current, list) and _index(current, setting) is not None
    return setting.kind == "entry" or bool(current == setting.value)


def meaning(path: Path, text: str) -> Any:
    """The settings in a text. An empty table or list says no more than a missing one."""
    return _without_empty(_plain(parse(path, text).value()))


def _without_empty(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    members = ((key, _without_empty(member)) for key, member in value.items())
    return {key: member for key, member in members if member not in (None, {}, [])}


def _plain(value: Any) -> Any:
    return value.unwrap() if hasattr(value, "unwrap") else value


def _apply(path: Path, document: Document, setting: Setting) -> AppliedSetting | None:
    """Returns None if the user already had that setting."""
    keys, value = setting.keys, setting.value
    existing_depth, current = _look_up(document, keys)
    if setting.kind == "table":
        if existing_depth < len(keys) or not isinstance(current, str):
            return None
        return _apply(path, document, Setting("value", keys, {value: current}))
    expected = (
        dict if existing_depth < len(keys) else {"entry": dict, "item": list}.get(setting.kind)
    )
    if expected and current is not None and not isinstance(current, expected):
        shape = "a list" if expected is list else "a table"
        raise cannot_change(path, f"{'.'.join(keys[:existing_depth])} is not {shape}")
    if existing_depth < len(keys) or current is None:
        value = [value] if setting.kind == "item" else value
        depth = existing_depth if current is None else existing_depth + 1
        for key in reversed(keys[depth:]):
            value = {key: value}
        document.put(keys[:depth], value)
        return AppliedSetting(setting, existing_depth)
    if setting.kind == "entry":
        before = _copy(current)
        if not (differing := [key for key in value if current.get(key, _ABSENT) != value[key]]):
            return None
        for key in differing:
            document.put((*keys, key), value[key])
    elif setting.kind == "item":
        index = _index(current, setting)
        if index is not None and current[index] == value:
            return None
        before = None if index is None else _copy(current[index])
        document.put((*keys, len(current) if index is None else index), value)
    elif current == value or setting.kind == "default":
        return None
    else:
        before = _copy(current)
        document.put(keys, value)
    return AppliedSetting(setting, existing_depth, before)


def _copy(value: Any) -> Any:
    """As JSON's types. YAML's library has subclasses of its own for strings and numbers."""
    return json.loads(json.dumps(_plain(value), default=str))


def _revert(document: Document, applied: AppliedSetting) -> None:
    """A value that the user has changed since is left alone."""
    setting, keys = applied.setting, applied.setting.keys
    existing_depth, current = _look_up(document, keys)
    if existing_depth < len(keys) or (
        setting.kind in ("value", "default") and current != setting.value
    ):
        return
    if setting.kind == "item":
        if not isinstance(current, list) or (index := _index(current, setting)) is None:
            return
        if applied.before is None:
            document.delete((*keys, index))
        else:
            document.put((*keys, index), applied.before)
    elif applied.before is not None:
        document.put(keys, applied.before)
    else:
        document.delete(keys)
    for depth in range(len(keys), applied.existing_depth, -1):
        existing_depth, parent = _look_up(document, keys[:depth])
        if existing_depth == depth and parent in ({}, []):
            document.delete(keys[:depth])


def _identity(setting: Setting) -> tuple[object, ...]:
    return setting.keys, setting.kind == "item" and (setting.marker or setting.value)


def _look_up(document: Document, keys: Sequence[str]) -> tuple[int, Any]:
    """How many of the nested keys exist, and the value under the last of those."""
    node = document.value()
    for existing_depth, key in enumerate(keys):
        if not isinstance(node, dict) or key not in node:
            return existing_depth, node
        node = node[key]
    return len(keys), node


def _index(items: list[Any], setting: Setting) -> int | None:
    for index, item in enumerate(items):
        if item == setting.value or (setting.marker and setting.marker in str(item)):
            return index
    return None
