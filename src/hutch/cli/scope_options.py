"""The options that choose which functions a caller can use."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

Command = Callable[..., Any]

_FLAGS = {
    "deps": "Offer the modules that the project depends on.",
    "stdlib": "Offer the core API and the shipped modules.",
    "host": "Allow reading files from this machine and writing them to it.",
}


def scope_options(default_preset: str = "low") -> Callable[[Command], Command]:
    """Adds the options, and calls the command with `scope`.

    `default_preset` applies when none of the options is given.
    """

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_scope(
            *, access: str | None, deps: bool, stdlib: bool, host: bool, **rest: Any
        ) -> Any:
            from hutch.functions.scope import Scope

            preset = Scope.preset(access or ("low" if deps or stdlib or host else default_preset))
            scope = Scope(deps=deps or preset.deps, stdlib=stdlib or preset.stdlib, host=host)
            return command(scope=scope, **rest)

        decorated: Command = click.option(
            "--access",
            type=click.Choice(["low", "medium", "high"]),
            help="low offers only the environment, medium adds --deps, and high adds --stdlib too.",
        )(with_scope)
        for name, text in reversed(_FLAGS.items()):
            decorated = click.option(f"--{name}", is_flag=True, help=text)(decorated)
        return decorated

    return decorate
