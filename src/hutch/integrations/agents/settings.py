"""Idempotent, reversible changes to an agent's settings."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from hutch.integrations.agents.documents import Document, cannot_change

_ABSENT: Any = object()


class Setting(Struct, frozen=True):
    kind: Literal["entry", "value", "default", "item"]
    """An `entry` is a table of Hutch's own, to which the user may add keys. A `value` replaces one
    of the agent's settings, a `default` is set only if there is none, and an `item` goes into a
    list."""
    keys: tuple[str, ...]
    value: Any
    marker: str | None = field(default=None, name="mark")
    """Text that identifies an item as Hutch's, whatever else the item holds."""


class AppliedSetting(Struct, frozen=True):
    """A setting that was applied, with what is needed to revert it."""

    setting: Setting
    existing_depth: int = field(name="found")
    """How many of its keys were there before."""
    before: Any = None


def _apply(path: Path, document: Document, setting: Setting) -> AppliedSetting | None:
    """Returns None if the user already had that setting."""
    keys, value = setting.keys, setting.value
    existing_depth, current = _look_up(document, keys)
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
    elif setting.kind == "entry":
        for key in value:
            if current.get(key, _ABSENT) != value[key]:
                document.put((*keys, key), value[key])
    elif setting.kind == "item":
        index = _index(current, setting)
        if index is not None and current[index] == value:
            return AppliedSetting(setting, existing_depth) if setting.marker else None
        document.put((*keys, len(current) if index is None else index), value)
    elif current == value or setting.kind == "default":
        return None
    else:
        before = msgspec.to_builtins(current.unwrap() if hasattr(current, "unwrap") else current)
        document.put(keys, value)
        return AppliedSetting(setting, existing_depth, before)
    return AppliedSetting(setting, existing_depth)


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
        document.delete((*keys, index))
    elif applied.before is not None:
        document.put(keys, applied.before)
    else:
        document.delete(keys)
    for depth in range(len(keys), applied.existing_depth, -1):
        existing_depth, parent = _look_up(document, keys[:depth])
        if existing_depth == depth and parent in ({}, []):
            document.delete(keys[:depth])


def reconcile(
    path: Path, document: Document, earlier: Sequence[AppliedSetting], wanted: Sequence[Setting]
) -> list[AppliedSetting]:
    """Apply the wanted settings, and revert those applied earlier that are not among them."""
    known = {_identity(applied.setting): applied for applied in earlier}
    kept = []
    for setting in wanted:
        applied = _apply(path, document, setting)
        if old := known.pop(_identity(setting), None):
            applied = replace(old, setting=setting)
        if applied:
            kept.append(applied)
    for applied in reversed(known.values()):
        _revert(document, applied)
    return kept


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
