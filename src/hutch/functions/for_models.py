"""Functions as a model calls them: JSON goes in, text comes out, and objects have references."""

import json
from collections.abc import Mapping

from hutch.core.output import HeadAndTail
from hutch.errors import InvalidInput
from hutch.functions.function import Function
from hutch.functions.invocation import Invocation
from hutch.functions.registry import Registry
from hutch.functions.rendering import as_text, preview
from hutch.functions.scope import Scope
from hutch.functions.state import CallerState
from hutch.functions.types import object_type, type_for

MAX_PRINTED_BYTES = 1 << 20

_USAGE = """\
Call a function by the name shown, with its arguments by name. An object in an answer has a \
reference such as $1. To call a function on an object, add the argument "on": "$1"; without it, \
the call is on the current environment."""


def call_json(
    registry: Registry,
    address: str,
    given: Mapping[str, object],
    invocation: Invocation | None = None,
) -> str:
    """Call a function. The text is what its module printed, followed by its result."""
    if not isinstance(address, str) or not isinstance(given, Mapping):
        raise InvalidInput("a call has a function's name, and its arguments as a JSON object")
    arguments, state = dict(given), registry.state
    reference = arguments.pop("on", None)
    if not isinstance(reference, str | None):
        raise InvalidInput('`on` is a reference, such as "$1"')
    subject = state.resolve_reference(reference) if reference else None
    if subject is not None and not object_type(subject):
        raise InvalidInput(
            f"{reference} is plain data, not an object", hint="Read it with `input`."
        )
    function = registry.find(address, subject)
    printed, outer = HeadAndTail(MAX_PRINTED_BYTES), invocation or Invocation()
    inner = Invocation(
        on_output=outer.on_output,
        on_print=lambda text: printed.write(text.encode(errors="replace")),
    )
    with outer.on_cancel(inner.cancel):
        checked = function.check(arguments, state.resolve_reference)
        value = registry.call(function, checked, on=subject, invocation=inner)
    return printed.text() + _result_text(value, state) or "Done."


def _result_text(value: object, state: CallerState) -> str:
    if kind := object_type(value):
        return f"{state.add_reference(value)} is this {kind}:\n{as_text(value)}"
    if isinstance(value, list) and any(map(object_type, value)):
        return "\n".join(_result_text(item, state) for item in value)
    return as_text(value) or ("" if value is None else "(empty)")


def describe_functions(registry: Registry, name: str | None = None) -> str:
    """A list of what the model can call, or the details of one function."""
    functions = registry.functions()
    if name:
        named = [each for each in functions if name.replace("-", "_") in (each.address, each.name)]
        return "\n\n".join(map(_details, named or [registry.find(name)]))
    sections: dict[str, list[str]] = {}
    for each in sorted(functions, key=lambda each: each.receiver not in (None, "Environment")):
        on = "" if each.receiver in (None, "Environment") else f", on a {each.receiver}"
        sections.setdefault(f"{each.layer} layer{on}", []).append(_line(each))
    listing = [f"{title}:\n" + "\n".join(lines) for title, lines in sections.items()]
    problems = [f"Not available: {error}" for error in registry.problems()]
    bindings = describe_bindings(registry.state.scope)
    return "\n\n".join(filter(None, [_USAGE, bindings, *listing, *problems]))


def describe_bindings(scope: Scope) -> str:
    """The scope's inputs and outputs. Empty if there are none."""
    lines = []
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
