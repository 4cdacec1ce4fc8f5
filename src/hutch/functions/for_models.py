"""Functions as a model meets them: JSON goes in, text comes out, and objects have references."""

import itertools
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING

from hutch.core.output import HeadAndTail
from hutch.errors import Error, InvalidInput, NotFound
from hutch.functions.function import Function
from hutch.functions.rendering import as_text, preview
from hutch.functions.types import object_type, type_for
from hutch.util.cancellation import Control

if TYPE_CHECKING:
    from hutch.functions.registry import Registry

KEPT_REFERENCES = 500
KEPT_PRINTS = 1 << 20

_HOW = """\
Call a function by the name shown, with its arguments by name. An object in an answer has a \
reference such as $1. To call a function on an object, add the argument "on": "$1"; without it, \
the call is on the current environment."""


class References:
    """`$name` is a bound input, and `$1` an object that a call returned."""

    def __init__(self, registry: "Registry") -> None:
        self._registry = registry
        self._objects: dict[str, object] = {}
        self._numbers = itertools.count(1)

    def add(self, value: object) -> str:
        number = next(self._numbers)
        self._objects[str(number)] = value
        self._objects.pop(str(number - KEPT_REFERENCES), None)
        return f"${number}"

    def look_up(self, reference: str) -> object:
        name, inputs = reference.removeprefix("$"), self._registry.scope.inputs
        if name in self._objects:
            return self._objects[name]
        if name in inputs:
            return inputs[name]
        if (env := self._registry.env) and name == env.id:
            return env
        raise NotFound(
            f"{reference!r} refers to nothing",
            hint="Use a reference from an earlier answer, such as $1, or an input's $name.",
        )


def call(registry: "Registry", address: str, given: Mapping[str, object], control: Control) -> str:
    if not isinstance(address, str) or not isinstance(given, Mapping):
        raise InvalidInput("a call has a function's name, and its arguments as a JSON object")
    arguments, references = dict(given), registry.references
    reference = arguments.pop("on", None)
    if not isinstance(reference, str | None):
        raise InvalidInput('`on` is a reference, such as "$1"')
    subject = references.look_up(reference) if reference else None
    if subject is not None and not object_type(subject):
        raise InvalidInput(
            f"{reference} is plain data, not an object", hint="Read it with `input`."
        )
    function = registry.find(address, subject)
    printed = HeadAndTail(KEPT_PRINTS)
    inner = Control(control.on_output, lambda text: printed.write(text.encode(errors="replace")))
    with control.stopping(inner.cancel):
        checked = function.check(arguments, references.look_up)
        value = registry.call(function, checked, on=subject, control=inner)
    return printed.text() + _answer(value, references) or "Done."


def _answer(value: object, references: References) -> str:
    if kind := object_type(value):
        return f"{references.add(value)} is this {kind}:\n{as_text(value)}"
    if isinstance(value, list) and any(map(object_type, value)):
        return "\n".join(_answer(item, references) for item in value)
    return as_text(value) or ("" if value is None else "(empty)")


def guide(registry: "Registry", name: str | None) -> str:
    functions = registry.functions()
    if name:
        named = [each for each in functions if name.replace("-", "_") in (each.address, each.name)]
        return "\n\n".join(map(_details, named or [registry.find(name)]))
    sections: dict[str, list[str]] = {}
    for each in sorted(functions, key=lambda each: each.receiver not in (None, "Environment")):
        on = "" if each.receiver in (None, "Environment") else f", on a {each.receiver}"
        sections.setdefault(f"{each.layer} layer{on}", []).append(_line(each))
    listing = [f"{title}:\n" + "\n".join(lines) for title, lines in sections.items()]
    problems = map(_problem, registry.problems())
    return "\n\n".join(filter(None, [_HOW, bindings(registry), *listing, *problems]))


def bindings(registry: "Registry") -> str:
    scope, lines = registry.scope, []
    if scope.inputs:
        lines.append('Inputs (read one with the function `input`; use an object as "on": "$name"):')
        lines += [f"- ${name}, {preview(value)}" for name, value in dict(scope.inputs).items()]
    if scope.outputs:
        lines.append("Outputs (set each with the function `set_output` before you finish):")
        for name, output in scope.outputs.items():
            lines.append(f"- {name}: {type_for(output.type)}. {output.description}".rstrip())
    return "\n".join(lines)


def _line(function: Function) -> str:
    required = [str(each) if each.required else f"{each.name}?" for each in function.parameters]
    returns = function.description.returns
    return f"- {function.address}({', '.join(required)}) -> {returns}  {function.summary}".rstrip()


def _details(function: Function) -> str:
    on = f", on a {function.receiver}" if function.receiver else ""
    return (
        f"{function.signature}  ({function.layer} layer{on})\n{function.description.doc}\n"
        f"Arguments: {json.dumps(function.schema)}"
    )


def _problem(error: Error) -> str:
    return f"Not available: {error}"
