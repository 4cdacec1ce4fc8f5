"""The texts of `.help`."""

from collections.abc import Iterable, Sequence

from hutch.functions.function import Function
from hutch.functions.types import Parameter

LANGUAGE = """\
e=$(create "Try the upgrade")      keep a value in a variable
$e | run "pytest -q" | stdout      pipe an object into a function
run apt install -y vim             without a pipe, a call is on the current environment
> make the failing test pass       ask the model; `>` alone stays with it, `!` comes back
changes | .export                  review the work and take it"""

_TITLES = {
    "object": "The environment and the project's module",
    "deps": "Dependencies",
    "stdlib": "Standard library",
    "host": "This machine",
}


def dashed(name: str) -> str:
    """The shell writes dashes where Python has underscores, and reads both."""
    return name.replace("_", "-")


def flag(parameter: Parameter) -> str:
    return f"--{dashed(parameter.name)}"


def usage(function: Function) -> str:
    words = [dashed(function.address or function.name)]
    words += [each.name.upper() for each in function.parameters if each.required]
    for each in function.parameters:
        if not each.required:
            value = "" if each.type.accepts("bool") else f" {each.name.upper()}"
            words.append(f"[{flag(each)}{value}]")
    return " ".join(words)


def function_help(function: Function) -> str:
    rows = [
        (each.name.upper(), str(each.type))
        if each.required
        else (flag(each), f"{each.type} (default: {each.default})")
        for each in function.parameters
    ]
    source = f"the module {function.module}, " if function.module else ""
    footer = f"Returns {function.description.returns}. From {source}the {function.layer} layer."
    head = f"{function.receiver} | " * bool(function.receiver) + usage(function)
    return "\n\n".join(filter(None, (head, function.description.doc, columns(rows), footer)))


def listing(functions: Iterable[Function]) -> str:
    sections: dict[str, list[tuple[str, str]]] = {}
    for each in functions:
        sections.setdefault(_TITLES[each.layer], []).append((dashed(each.address), each.summary))
    return "\n\n".join(f"{title}:\n{columns(rows)}" for title, rows in sections.items())


def columns(rows: Sequence[tuple[str, str]]) -> str:
    width = max((len(name) for name, _ in rows), default=0)
    return "\n".join(f"  {name:<{width}}  {text}".rstrip() for name, text in rows)
