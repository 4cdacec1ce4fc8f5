"""The types of arguments and results: their names, their JSON schemas, and checking values.

The schemas of functions and of tools both come from here.
"""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from hutch.errors import InvalidInput
from hutch.functions.signatures import OBJECTS, describe, describe_type

Form = Literal[
    "str", "int", "float", "bool", "bytes", "None", "Any",
    "list", "dict", "union", "choice", "record", "object", "other",
]  # fmt: skip

_CLASSES: dict[str, Any] = {
    "str": str,
    "int": int,
    "float": int | float,
    "bool": bool,
    "bytes": bytes,
}
_JSON_TYPES = {
    "str": "string",
    "bytes": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "None": "null",
}
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class TypeMismatch(Exception):
    """A value is not of the type."""


class Type(Struct, frozen=True, omit_defaults=True):
    form: Form
    label: str = ""
    """The class of an object, or of any other value."""
    of: "tuple[Type, ...]" = ()
    """The items of a list, the values of a dict, or the members of a union."""
    choices: tuple[Any, ...] = ()
    fields: "tuple[Parameter, ...]" = ()
    """The keys of a record."""
    description: str = ""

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
        """The types that a value may have, other than None."""
        members = self.of if self.form == "union" else (self,)
        return tuple(member for member in members if member.form != "None")

    def accepts(self, form: Form) -> bool:
        return any(member.form == form for member in self.members)

    def schema(self, *, flat: bool = False) -> dict[str, Any]:
        """Its JSON schema. `flat` keeps to what every MCP client accepts, which has no unions."""
        schema = self._bare_schema(flat)
        return schema | {"description": self.description} if self.description else schema

    def _bare_schema(self, flat: bool) -> dict[str, Any]:
        match self.form:
            case "int" if flat:
                return {"type": "number"}
            case "list":
                return {"type": "array", "items": self.of[0].schema(flat=flat)}
            case "dict":
                values = True if flat else self.of[0].schema()
                return {"type": "object", "additionalProperties": values}
            case "union" if flat:
                (member,) = self.members
                return member.schema(flat=True)
            case "union":
                schemas = {str(each.schema()): each.schema() for each in self.of}
                return {"anyOf": list(schemas.values())}
            case "choice" if flat:
                return {"type": "string", "enum": sorted(self.choices)}
            case "choice":
                return {"enum": list(self.choices)}
            case "record":
                return object_schema(self.fields, flat=flat)
            case "object":
                return {"type": "string", "description": f"A reference to a {self}, such as $1"}
        return {"type": _JSON_TYPES[self.form]} if self.form in _JSON_TYPES else {}

    def check(self, value: Any, resolve: Callable[[str], object] | None = None) -> Any:
        """The value, if it is of this type. `resolve` gives the object for a reference."""
        match self.form:
            case "Any" | "other":
                return value
            case "None" if value is None:
                return value
            case "list" if isinstance(value, list | tuple):
                return [self.of[0].check(item, resolve) for item in value]
            case "dict" if isinstance(value, Mapping):
                return {key: self.of[0].check(item, resolve) for key, item in value.items()}
            case "choice" if any(type(value) is type(c) and value == c for c in self.choices):
                return value
            case "object":
                found = resolve(value) if resolve and isinstance(value, str) else value
                if object_type(found) == self.label:
                    return found
            case "union":
                return self._first(lambda member: member.check(value, resolve), self.of)
            case "bytes" if isinstance(value, str):
                return value.encode(errors="replace")
            case form if isinstance(value, _CLASSES.get(form, ())):
                if isinstance(value, bool) == (form == "bool"):
                    return value
        raise TypeMismatch

    def parse(self, text: str) -> Any:
        """The value that a word in the shell stands for."""
        try:
            match self.form:
                case "int":
                    return int(text)
                case "float" if math.isfinite(float(text)):
                    return float(text)
                case "bool":
                    return _BOOLEANS[text.lower()]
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
            raise TypeMismatch from None
        return self.check(text)

    @staticmethod
    def _first(attempt: "Callable[[Type], Any]", members: "tuple[Type, ...]") -> Any:
        for member in members:
            try:
                return attempt(member)
            except TypeMismatch:
                continue
        raise TypeMismatch


class Parameter(Struct, frozen=True):
    name: str
    type: Type
    default: str | None = None
    """As Python writes it. None for a required parameter."""

    @property
    def required(self) -> bool:
        return self.default is None

    def __str__(self) -> str:
        return f"{self.name}: {self.type}" + ("" if self.required else f" = {self.default}")


class Description(Struct, frozen=True):
    """A function's signature and docstring."""

    name: str
    doc: str
    parameters: tuple[Parameter, ...]
    returns: Type


def description_of(function: Callable[..., object]) -> Description:
    return msgspec.convert(describe(function), Description)


def object_schema(parameters: Sequence[Parameter], *, flat: bool = False) -> dict[str, Any]:
    """The JSON schema of an object that holds these arguments. A flat one allows other keys too."""
    properties = {each.name: each.type.schema(flat=flat) for each in parameters}
    required = [each.name for each in parameters if each.required]
    schema = {"type": "object", "properties": properties}
    if flat:
        return schema | {"required": required} if required else schema
    return schema | {"required": required, "additionalProperties": False}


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
    """The name in `OBJECTS` of a value's class. None for plain data."""
    for kind in type(value).__mro__:
        if kind.__name__ in OBJECTS and kind.__module__.startswith(("hutch.sdk", __package__)):
            return kind.__name__
    return None


def type_name(value: object) -> str:
    return object_type(value) or ("None" if value is None else type(value).__name__)
