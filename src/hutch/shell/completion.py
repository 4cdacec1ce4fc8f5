"""What may be typed next. It follows types through a pipe, and runs no function."""

from collections.abc import Iterator
from contextlib import suppress

from hutch.errors import Error
from hutch.functions.function import Function
from hutch.functions.lookup import Address, is_callable_on
from hutch.functions.rendering import preview
from hutch.functions.types import object_type
from hutch.shell import help
from hutch.shell.arguments import takes_command
from hutch.shell.commands import NAMESPACES, SUMMARIES
from hutch.shell.session import Session
from hutch.shell.syntax import NAME, Assignment, Pipeline, Substitution, Variable, parse

# Inserted at the cursor, so that the text parses and the word there can be found.
_CURSOR = "\0"

Candidates = Iterator[tuple[str, str]]


def complete(session: Session, text: str) -> tuple[str, list[tuple[str, str]]]:
    """The beginning that was typed, and the words that it may become, each with a description."""
    _, dollar, name = text.rpartition("$")
    if dollar and (not name or NAME.fullmatch(name)):
        typed = "$" + name
        found: Candidates = (
            (f"${key}", preview(value)) for key, value in session.variables.items()
        )
    elif (pipeline := _pipeline_at_end(session, text)) and (word := pipeline[-1][-1].bare):
        typed = word.removesuffix(_CURSOR)
        found = _candidates(session, pipeline, typed)
    else:
        return "", []
    matching: dict[str, str] = {}
    with suppress(Error):
        for word, description in found:
            if help.dashed(word).startswith(help.dashed(typed)):
                matching.setdefault(word, description)
    return typed, sorted(matching.items())


def _pipeline_at_end(session: Session, text: str) -> Pipeline | None:
    for closers in range(text.count("$(") + 1):
        with suppress(Error):
            statements = parse(
                text + _CURSOR + ")" * closers, prompt_mode=session.prompt_mode
            ).statements
            action = statements[-1].action if statements else None
            if isinstance(action, Assignment):
                action = ((action.value,),) if closers else None
            if not isinstance(action, tuple):
                return None
            while (parts := action[-1][-1].parts) and isinstance(parts[-1], Substitution):
                action = parts[-1].pipeline
            return action if (action[-1][-1].bare or "").endswith(_CURSOR) else None
    return None


def _candidates(session: Session, pipeline: Pipeline, typed: str) -> Candidates:
    functions = session.registry.functions()
    *earlier, (*words, _) = pipeline
    kind, prefix, function = "Environment", "", None
    for stage in (*earlier, words):
        function, arguments = None, list(stage)
        while arguments and function is None:
            word = arguments.pop(0)
            if word.parts and isinstance(variable := word.parts[0], Variable):
                kind = object_type(session.variables.get(variable.name)) or ""
            elif word.bare in SUMMARIES and word.bare not in NAMESPACES:
                if stage is words:
                    yield from _for_command(session, word.bare, functions)
                return
            elif not (function := _named(functions, prefix + (word.bare or ""), kind)):
                prefix += (word.bare or "").removeprefix(".") + "."
        if function and stage is not words:
            kind, prefix = function.description.returns.label, ""
    if function is None:
        yield from _names(functions, prefix, kind)
    elif any(map(takes_command, function.parameters)) and not typed.startswith("--"):
        yield from _paths(session, typed) if arguments else ()
    else:
        yield from _for_function(
            session, function, arguments[-1].bare if arguments else None, typed
        )


def _named(functions: list[Function], text: str, kind: str) -> Function | None:
    address = Address.parse(text)
    return next(
        (each for each in functions if address.matches(each) and is_callable_on(each, kind)), None
    )


def _names(functions: list[Function], prefix: str, kind: str) -> Candidates:
    for each in functions:
        if is_callable_on(each, kind) and Address.parse(prefix + each.name).matches(each):
            yield help.dashed(each.name if prefix else each.address), each.summary
            if each.module and not prefix:
                yield help.dashed(f"{each.module}.{each.name}"), each.summary
    if not prefix:
        yield from SUMMARIES.items()


def _for_function(session: Session, function: Function, last: str | None, typed: str) -> Candidates:
    flags = {help.flag(each): each for each in function.parameters}
    if last in flags and not flags[last].type.accepts("bool"):
        yield from ((str(each), "") for kind in flags[last].type.members for each in kind.choices)
    elif function.name == "get" and not typed.startswith("-"):
        yield from _environments(session)
    elif "--path" in flags and last is None and not typed.startswith("-"):
        yield from _paths(session, typed)
    else:
        yield from ((name, str(each.type)) for name, each in flags.items() if not each.required)


def _for_command(session: Session, name: str, functions: list[Function]) -> Candidates:
    if name == ".help":
        yield from ((help.dashed(each.address), each.summary) for each in functions)
    elif name == ".use":
        yield from _environments(session)
    elif name == ".export":
        yield "--yes", "Do not ask."


def _environments(session: Session) -> Candidates:
    return ((each.id, each.title) for each in session.state.project.list())


def _paths(session: Session, typed: str) -> Candidates:
    folder, slash, _ = typed.rpartition("/")
    if env := session.state.env:
        for entry in env.list_files(folder + slash or "."):
            # A name from the environment must not put the shell's syntax on the user's line.
            if all(letter.isalnum() or letter in "._-+@," for letter in entry.name):
                yield folder + slash + entry.name + "/" * (entry.kind == "folder"), ""
