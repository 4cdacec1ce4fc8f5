"""The types of arguments and results: their names, their JSON schemas, and checking values."""

import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal

import msgspec
from msgspec import Struct

from hutch.errors import InvalidInput
from hutch.functions.signatures import OBJECTS, describe_type

Form = Literal[
    "str", "int", "float", "bool", "bytes", "None", "Any",
    "list", "dict", "union", "choice", "object", "other",
]  # fmt: skip

_CLASSES: dict[str, Any] = {
    "str": str,
    "int": int,
    "float": int | float,
    "bool": bool,
    "bytes": bytes,
}
_IN_JSON = {
    "str": "string",
    "bytes": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "None": "null",
}
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Mismatch(Exception):
    """A value is not of the type."""


class Type(Struct, frozen=True, omit_defaults=True):
    form: Form
    label: str = ""
    """The class of an object, or of any other value."""
    of: "tuple[Type, ...]" = ()
    """The items of a list, the values of a dict, or the members of a union."""
    choices: tuple[Any, ...] = ()

    def __post_init__(self) -> None:
        if self.form in ("list", "dict") and len(self.of) != 1:
            raise ValueError(f"a {self.form} has one type of item")

    def __str__(self) -> str:
        match self.form:
            case "list":
                return f"list[{self.of[0]}]"
            case "dict":
                return f"dict[str, {self.of[0]}]"
            case "union":
                return " | ".join(dict.fromkeys(map(str, self.of)))
            case "choice":
                return " | ".join(map(repr, self.choices))
        return self.label or self.form

    @property
    def members(self) -> "tuple[Type, ...]":
        """What a value may be, None aside."""
        members = self.of if self.form == "union" else (self,)
        return tuple(member for member in members if member.form != "None")

    def takes(self, form: Form) -> bool:
        return any(member.form == form for member in self.members)

    def schema(self) -> dict[str, Any]:
        match self.form:
            case "list":
                return {"type": "array", "items": self.of[0].schema()}
            case "dict":
                return {"type": "object", "additionalProperties": self.of[0].schema()}
            case "union":
                schemas = {str(each.schema()): each.schema() for each in self.of}
                return {"anyOf": list(schemas.values())}
            case "choice":
                return {"enum": list(self.choices)}
            case "object":
                return {"type": "string", "description": f"A reference to a {self}, such as $1"}
        return {"type": _IN_JSON[self.form]} if self.form in _IN_JSON else {}

    def check(self, value: Any, look_up: Callable[[str], object] | None = None) -> Any:
        """The value, if it is of this type. `look_up` finds the object behind a reference."""
        match self.form:
            case "Any" | "other":
                return value
            case "None" if value is None:
                return value
            case "list" if isinstance(value, list | tuple):
                return [self.of[0].check(item, look_up) for item in value]
            case "dict" if isinstance(value, Mapping):
                return {key: self.of[0].check(item, look_up) for key, item in value.items()}
            case "choice" if any(type(value) is type(c) and value == c for c in self.choices):
                return value
            case "object":
                found = look_up(value) if look_up and isinstance(value, str) else value
                if object_type(found) == self.label:
                    return found
            case "union":
                return self._first(lambda member: member.check(value, look_up), self.of)
            case "bytes" if isinstance(value, str):
                return value.encode(errors="replace")
            case form if isinstance(value, _CLASSES.get(form, ())):
                if isinstance(value, bool) == (form == "bool"):
                    return value
        raise Mismatch

    def parse(self, text: str) -> Any:
        """The value that a word in the shell stands for."""
        try:
            match self.form:
                case "int":
                    return int(text)
                case "float" if math.isfinite(float(text)):
                    return float(text)
                case "bool":
                    return _TRUTHS[text.lower()]
                case "choice":
                    return {str(choice): choice for choice in self.choices}[text]
                case "union":
                    return self._first(lambda member: member.parse(text), self.members)
                case "list":
                    return [self.of[0].parse(text)]
                case "dict" if text.startswith("{"):
                    return self.check(json.loads(text))
                case "dict":
                    key, value = text.split("=", 1)
                    return {key: self.of[0].parse(value)}
        except (KeyError, ValueError):
            raise Mismatch from None
        return self.check(text)

    @staticmethod
    def _first(attempt: "Callable[[Type], Any]", members: "tuple[Type, ...]") -> Any:
        for member in members:
            try:
                return attempt(member)
            except Mismatch:
                continue
        raise Mismatch


def type_for(wanted: object) -> Type:
    """The type for an annotation, or for a name such as `bool` or `list[str]`."""
    if isinstance(wanted, Type):
        return wanted
    if not isinstance(wanted, str):
        return msgspec.convert(describe_type(wanted, {}), Type)
    if found := re.fullmatch(r"list\[(.+)\]|dict\[str, ?(.+)\]", wanted):
        return Type("list" if found[1] else "dict", of=(type_for(found[1] or found[2]),))
    if wanted.capitalize() in OBJECTS:
        return Type("object", wanted.capitalize())
    if simple := {"list": list, "dict": dict, **_CLASSES, "float": float}.get(wanted):
        return type_for(simple)
    raise InvalidInput(
        f"{wanted!r} is not a type",
        hint=f"Use str, int, float, bool, list[...], dict[str, ...], {', '.join(OBJECTS)}.",
    )


def object_type(value: object) -> str | None:
    """Which of the objects a value is. None for plain data."""
    for kind in type(value).__mro__:
        if kind.__name__ in OBJECTS and kind.__module__.startswith(("hutch.sdk", __package__)):
            return kind.__name__
    return None


def type_name(value: object) -> str:
    return object_type(value) or ("None" if value is None else type(value).__name__)
