"""A tool is a typed function. Its schema and its checks both come from the signature."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta

from hutch.errors import InvalidInput
from hutch.functions.types import Parameter, description_of, object_schema

Subject = Literal["session", "project", "environment", "review"]
"""What a tool acts on. A `review` tool reads an environment without counting as its agent."""


class Tool(NamedTuple):
    """A tool as it is listed for a model."""

    name: str
    description: str
    schema: dict[str, Any]
    read_only: bool


@dataclass(frozen=True)
class ToolDefinition:
    name: str
    run: Callable[..., str]
    subject: Subject
    read_only: bool
    arguments: type[msgspec.Struct]

    def describe(self, shared: Sequence[Parameter], without: Sequence[str] = ()) -> Tool:
        """`shared` are the parameters that the toolbox reads itself."""
        description = description_of(self.run)
        _context, *own = description.parameters
        schema = object_schema([p for p in (*shared, *own) if p.name not in without], flat=True)
        return Tool(self.name, " ".join(description.doc.split()), schema, self.read_only)


def tool(
    name: str, *, subject: Subject = "environment", read_only: bool = False
) -> Callable[[Callable[..., str]], ToolDefinition]:
    """The function takes a `ToolContext`, then the model's arguments by keyword."""

    def define(run: Callable[..., str]) -> ToolDefinition:
        _context, *parameters = inspect.signature(run).parameters.values()
        fields = [
            (p.name, p.annotation, msgspec.NODEFAULT if p.default is p.empty else p.default)
            for p in parameters
        ]
        arguments = msgspec.defstruct(name, fields, kw_only=True)
        return ToolDefinition(f"environment_{name}", run, subject, read_only, arguments)

    return define


def about(description: str, **bounds: Any) -> Meta:
    """Some clients strip defaults and bounds from a schema, so `description` repeats them."""
    return Meta(description=description, **bounds)


Port = Annotated[int, Meta(ge=1, le=65535)]


def read_arguments(arguments: Mapping[str, Any], kind: type[msgspec.Struct]) -> dict[str, Any]:
    """The checked arguments. Unknown ones are ignored, since some clients add their own."""
    given = {name: _as_integers(value) for name, value in arguments.items() if value is not None}
    try:
        return msgspec.structs.asdict(msgspec.convert(given, kind))
    except msgspec.ValidationError as error:
        reason = str(error).replace("Object missing required field", "missing").replace("$.", "")
        raise InvalidInput(
            f"bad arguments: {reason}", hint="Call the tool again as its schema describes."
        ) from None


def _as_integers(value: Any) -> Any:
    """JSON does not distinguish 3 from 3.0."""
    if isinstance(value, list):
        return [_as_integers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
