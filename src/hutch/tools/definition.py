"""A tool is a typed function. Its schema and its checks both come from the signature."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import NoneType
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta
from msgspec import inspect as shapes

from hutch.errors import InvalidInput

Subject = Literal["session", "project", "environment", "visit"]
"""What a tool acts on. A `visit` is a look at an environment that may be somebody else's."""

Field = tuple[str, Any] | tuple[str, Any, Any]
"""A name, a type and perhaps a default."""

_JSON_TYPES = {
    shapes.StrType: "string",
    shapes.BoolType: "boolean",
    shapes.IntType: "number",
    shapes.FloatType: "number",
}


class Tool(NamedTuple):
    """What a model is told."""

    name: str
    description: str
    schema: dict[str, Any]
    read_only: bool


@dataclass(frozen=True)
class Definition:
    name: str
    run: Callable[..., str]
    subject: Subject
    read_only: bool
    fields: tuple[Field, ...]
    arguments: type[msgspec.Struct]

    def describe(self, shared: Sequence[Field], without: Sequence[str] = ()) -> Tool:
        fields = [field for field in (*shared, *self.fields) if field[0] not in without]
        shape = shapes.type_info(msgspec.defstruct(self.name, fields, kw_only=True))
        description = " ".join((self.run.__doc__ or "").split())
        return Tool(self.name, description, _schema(shape), self.read_only)


def tool(
    name: str, *, subject: Subject = "environment", read_only: bool = False
) -> Callable[[Callable[..., str]], Definition]:
    """The function takes a `Use`, then the model's arguments by keyword."""

    def define(run: Callable[..., str]) -> Definition:
        _, *parameters = inspect.signature(run).parameters.values()
        fields = tuple(
            (each.name, each.annotation)
            if each.default is each.empty
            else (each.name, each.annotation, each.default)
            for each in parameters
        )
        arguments = msgspec.defstruct(name, fields, kw_only=True)
        return Definition(f"environment_{name}", run, subject, read_only, fields, arguments)

    return define


def about(description: str, **bounds: Any) -> Meta:
    """Some clients strip defaults and bounds from a schema, so `description` repeats them."""
    return Meta(description=description, **bounds)


Port = Annotated[int, Meta(ge=1, le=65535)]


def read_arguments(arguments: Mapping[str, Any], kind: type[msgspec.Struct]) -> dict[str, Any]:
    """Checked arguments. Unknown ones are passed over, since some clients add their own."""
    given = {name: _whole(value) for name, value in arguments.items() if value is not None}
    try:
        return msgspec.structs.asdict(msgspec.convert(given, kind))
    except msgspec.ValidationError as error:
        reason = str(error).replace("Object missing required field", "missing").replace("$.", "")
        raise InvalidInput(
            f"bad arguments: {reason}", hint="Call the tool again as its schema describes."
        ) from None


def _whole(value: Any) -> Any:
    """JSON does not tell 3 from 3.0."""
    if isinstance(value, list):
        return [_whole(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _schema(shape: shapes.Type) -> dict[str, Any]:
    """The flat dialect that every client takes: no references, no unions, no titles."""
    match shape:
        case shapes.Metadata():
            return _schema(shape.type) | (shape.extra_json_schema or {})
        case shapes.UnionType():
            (kept,) = (each for each in shape.types if each != shapes.type_info(NoneType))
            return _schema(kept)
        case shapes.LiteralType():
            return {"type": "string", "enum": list(shape.values)}
        case shapes.CollectionType():
            return {"type": "array", "items": _schema(shape.item_type)}
        case shapes.DictType():
            return {"type": "object", "additionalProperties": True}
        case shapes.StructType():
            properties = {field.name: _schema(field.type) for field in shape.fields}
            required = [field.name for field in shape.fields if field.required]
            schema = {"type": "object", "properties": properties}
            return schema | {"required": required} if required else schema
    return {"type": _JSON_TYPES[type(shape)]}
