"""A tool is a typed function. Its schema and its checks both come from the signature."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta

from hutch.errors import InvalidInput
from hutch.functions.types import Parameter, Type, description_of, object_schema

Subject = Literal["session", "project", "environment", "review"]
"""What a tool acts on. A `review` tool reads an environment without counting as its agent."""

_ADDED_BY_CLIENTS = frozenset({"wait_for_previous"})
"""Gemini CLI adds this argument to every tool."""
_OTHER_NAMES = {
    "cwd": "workdir working_directory working_dir directory dir dir_path folder path",
    "command": "cmd script",
    "env": "envs environment variables",
    "background": "run_in_background is_background",
    "explanation": "description reason justification",
    "target_file": "path file file_path filePath filename",
    "path": "target_file directory dir dir_path folder",
    "search_text": "old_string oldString old_str old_text old",
    "replace_text": "new_string newString new_str new_text new",
    "contents": "text file_text",
    "glob": "include pattern",
    "pattern": "query regex",
    "text": "input chars keys",
    "start_line_one_indexed_inclusive": "offset start start_line",
    "end_line_one_indexed_inclusive": "limit end end_line",
}
"""What agents' own tools call an argument, where no spelling would lead to its name here."""


class Image(NamedTuple):
    media_type: str
    data: bytes


class WithImage(NamedTuple):
    """A tool's answer that is more than text."""

    text: str
    image: Image


class Tool(NamedTuple):
    """A tool as it is listed for a model."""

    name: str
    description: str
    schema: dict[str, Any]
    read_only: bool


@dataclass(frozen=True)
class ToolDefinition:
    name: str
    run: Callable[..., str | WithImage]
    subject: Subject
    read_only: bool
    arguments: type[msgspec.Struct]

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return description_of(self.run).parameters[1:]

    def describe(self, shared: Sequence[Parameter], without: Sequence[str] = ()) -> Tool:
        """`shared` are the parameters that the toolbox reads itself."""
        listed = [each for each in (*shared, *self.parameters) if each.name not in without]
        doc = " ".join((self.run.__doc__ or "").split())
        return Tool(self.name, doc, object_schema(listed, flat=True), self.read_only)

    def refuse_unknown(self, arguments: Mapping[str, Any], shared: Sequence[Parameter]) -> None:
        """Ignoring an argument would do something other than what the model meant."""
        own = {name: value for name, value in arguments.items() if name not in _ADDED_BY_CLIENTS}
        _refuse_unknown(self.name, own, Type("record", fields=(*self.parameters, *shared)))


def tool(
    name: str, *, subject: Subject = "environment", read_only: bool = False
) -> Callable[[Callable[..., str | WithImage]], ToolDefinition]:
    """The function takes a `ToolContext`, then the model's arguments by keyword."""

    def define(run: Callable[..., str | WithImage]) -> ToolDefinition:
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
    """The checked values of the arguments that `kind` declares."""
    given = {name: _as_integers(value) for name, value in arguments.items() if value is not None}
    try:
        return msgspec.structs.asdict(msgspec.convert(given, kind))
    except msgspec.ValidationError as error:
        reason = str(error).replace("Object missing required field", "missing").replace("$.", "")
        raise InvalidInput(
            f"bad arguments: {reason}", hint="Call the tool again as its schema describes."
        ) from None


def _refuse_unknown(owner: str, value: object, kind: Type) -> None:
    for member in kind.members:
        if member.form == "list" and isinstance(value, list):
            for index, item in enumerate(value):
                _refuse_unknown(f"{owner}[{index}]", item, member.of[0])
        elif member.form == "record" and isinstance(value, Mapping):
            fields = {each.name: each.type for each in member.fields}
            for name, item in value.items():
                if name in fields:
                    _refuse_unknown(name, item, fields[name])
                elif item is not None:
                    near = _nearest(name, list(fields))
                    raise InvalidInput(
                        f"{owner} has no argument {name[:100]!r}, so nothing was done",
                        hint=f"Did you mean `{near}`? " * bool(near)
                        + f"It takes: {', '.join(fields)}.",
                    )


def _nearest(name: str, names: list[str]) -> str | None:
    def likeness(known: str) -> float:
        if name in _OTHER_NAMES.get(known, "").split():
            return 1
        return SequenceMatcher(None, name[:100].lower(), known).ratio()

    best = max(names, key=likeness, default=None)
    return best if best and likeness(best) >= 0.6 else None


def _as_integers(value: Any) -> Any:
    """JSON does not distinguish 3 from 3.0."""
    if isinstance(value, list):
        return [_as_integers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
