"""The shell's own commands, which begin with a dot.

They are the user's alone: none is in the registry, so no model and no module can call one.
"""

import json
from collections.abc import Callable
from difflib import get_close_matches

from hutch.errors import InvalidInput, NotFound
from hutch.functions.lookup import is_callable_on
from hutch.functions.rendering import as_data, preview
from hutch.functions.scope import Layer
from hutch.functions.types import object_type
from hutch.sdk.environment import Environment
from hutch.shell import help
from hutch.shell.export import export
from hutch.shell.session import Session

Command = Callable[[Session, object, list[str]], object]

NAMESPACES: dict[str, Layer] = {".deps": "deps", ".stdlib": "stdlib"}


class Exit(BaseException):
    def __init__(self, status: int) -> None:
        self.status = status


def show_help(session: Session, piped: object, words: list[str]) -> str:
    """Explain a function, or list those for the object that is piped in."""
    registry = session.registry
    if words and words[0] in SUMMARIES:
        return f"{words[0]}  {SUMMARIES[words[0]]}"
    kind = object_type(piped)
    functions = registry.functions()
    if words:
        named = [each for each in functions if help.dashed(each.address) == help.dashed(words[0])]
        named = [each for each in named if kind is None or is_callable_on(each, kind)]
        named = named or [registry.find(words[0], piped if kind else None)]
        return "\n\n\n".join(map(help.function_help, named))
    for problem in registry.problems():
        session.console.report(problem)
    listing = help.listing(
        each for each in functions if is_callable_on(each, kind or "Environment")
    )
    if kind:
        return listing
    commands = help.columns(sorted(SUMMARIES.items()))
    return f"{help.LANGUAGE}\n\n{listing}\n\nThe shell's own:\n{commands}"


def use(session: Session, piped: object, words: list[str]) -> None:
    """Make an environment the current one: `.use ID`, or `$e | .use`."""
    env = session.state.project.get(words[0]) if words else piped
    if not isinstance(env, Environment) or len(words) > 1:
        raise InvalidInput("`.use` needs one environment", hint="Write .use ID, or $e | .use.")
    session.use(env)


def variables(session: Session, piped: object, words: list[str]) -> str:
    """List the variables. The model sees them too."""
    return help.columns([(f"${name}", preview(value)) for name, value in session.variables.items()])


def echo(session: Session, piped: object, words: list[str]) -> str:
    """Give the words as one text."""
    return " ".join(word.rstrip("\n") for word in words)


def as_json(session: Session, piped: object, words: list[str]) -> str:
    """Give what is piped in as JSON."""
    return json.dumps(as_data(piped), indent=2)


def model(session: Session, piped: object, words: list[str]) -> None:
    """Start a new conversation for `>`; with a name, on that model."""
    session.reset_conversation(words[0] if words else None)


def exit_shell(session: Session, piped: object, words: list[str]) -> None:
    """Leave the shell, with a status if one is given. Its environments stay."""
    if words and not (words[0].isascii() and words[0].isdigit() and len(words[0]) < 4):
        raise InvalidInput(f"{words[0]!r} is not an exit status")
    raise Exit(int(words[0]) if words else 0)


COMMANDS: dict[str, Command] = {
    ".help": show_help,
    ".export": export,
    ".use": use,
    ".vars": variables,
    ".echo": echo,
    ".json": as_json,
    ".model": model,
    ".exit": exit_shell,
}
SUMMARIES = {name: (each.__doc__ or "").partition("\n")[0] for name, each in COMMANDS.items()} | {
    ".deps": "Look the next name up among the dependencies alone.",
    ".stdlib": "Look the next name up in the standard library alone.",
}


def run_command(session: Session, name: str, piped: object, words: list[str]) -> object:
    if name not in COMMANDS:
        near = get_close_matches(name, SUMMARIES, n=1)
        raise NotFound(
            f"there is no command `{name}`",
            hint=f"Did you mean {near[0]}?" if near else "`.help` lists them.",
        )
    return COMMANDS[name](session, piped, words)
