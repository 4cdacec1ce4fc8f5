"""Values as text, for a person or a model."""

import json
from typing import Any

import msgspec

from hutch.core.environments import Summary
from hutch.core.records import Step
from hutch.core.text import counted, one_line
from hutch.functions.objects import File, Model, Service
from hutch.functions.types import object_type, type_name
from hutch.sdk.commands import Result
from hutch.sdk.environment import Environment
from hutch.wire.messages.files import Entry, Match


def as_text(value: Any) -> str:
    match value:
        case None:
            return ""
        case str():
            return value
        case bytes():
            return value.decode(errors="replace")
        case Environment():
            return value.id
        case Result():
            return _lines(value.stdout, value.stderr, status_text(value))
        case File():
            return f"{value.env.id}:{value.path}"
        case Service():
            return value.name
        case Model():
            return f"{value.name or 'the model'} in {value.env.id}"
        case Step():
            status = f" (exit code {value.exit_code})" if value.exit_code else ""
            line = f"step {value.step}: {one_line(value.command or value.kind, 200)}{status}"
            return _lines(line, *value.notes)
        case Entry():
            return value.name + "/" * (value.kind == "folder")
        case Match():
            first = value.line - len(value.before)
            return "\n".join(
                f"{value.path}:{n}: {text}" if n == value.line else f"{value.path}-{n}- {text}"
                for n, text in enumerate([*value.before, value.text, *value.after], first)
            )
        case Summary() if type(value) is Summary:
            return f"{value.id}  {value.status}  {one_line(value.title)}"
        case list() | tuple():
            return "\n".join(map(as_text, value))
        case _ if object_type(value) == "Changes":
            return (
                "\n".join(f"{each.change:<8} {each.path}" for each in value.files) or "no changes"
            )
    return json.dumps(as_data(value), indent=2, ensure_ascii=False)


def as_data(value: Any) -> Any:
    """For JSON. An object is given by the text that names it."""
    if isinstance(value, Result):
        return {"exit_code": value.exit_code, "stdout": value.stdout, "stderr": value.stderr}
    if object_type(value) == "Changes":
        return as_data(value.files)
    if object_type(value):
        return as_text(value)
    if isinstance(value, list | tuple):
        return [as_data(item) for item in value]
    if isinstance(value, dict):
        return {key: as_data(item) for key, item in value.items()}
    return msgspec.to_builtins(value, enc_hook=str)


def status_text(result: Result) -> str:
    """A command's exit code if it failed, what ended it, and its notes."""
    status = f"exit code {result.exit_code}" if result.exit_code else ""
    if result.step.ended_by:
        status += f" (ended by {result.step.ended_by})"
    folder = f"the next persistent command starts in {result.folder}" if result.folder else ""
    return _lines(status.strip(), *result.step.notes, folder)


def preview(value: Any) -> str:
    """A value's type and the start of its text. Sends no request to a worker."""
    if isinstance(value, Result):
        text = f"{value.step.command}, exit code {value.exit_code}"
    elif object_type(value) == "Changes":
        return "Changes"
    elif isinstance(value, list | tuple) and len(value) > 5:
        text = counted(len(value), "item")
    else:
        text = as_text(value)[:1000]
    return f"{type_name(value)}: {one_line(text, 200)}"


def _lines(*parts: str) -> str:
    return "\n".join(part.removesuffix("\n") for part in parts if part)
