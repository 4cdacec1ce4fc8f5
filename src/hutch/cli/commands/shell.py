import sys
from contextlib import closing
from typing import TYPE_CHECKING, BinaryIO

import click

from hutch.cli.arguments import complete_environment, current_project, environment
from hutch.cli.output import report_error
from hutch.cli.scope_options import scope_options

if TYPE_CHECKING:
    from hutch.functions.scope import Scope


@click.command("shell")
@click.argument("file", type=click.File("rb"), required=False)
@click.option("-c", "script", metavar="SCRIPT", help="Run this script and exit.")
@click.option(
    "--env", metavar="ENV", shell_complete=complete_environment, help="Start in this environment."
)
@click.option("--input", "inputs", metavar="NAME=TEXT", multiple=True, help="Set a variable.")
@click.option("--model", metavar="NAME", help="Use this model for `>` instead of the config's.")
@click.option("-y", "--yes", is_flag=True, help="Let .export run without asking.")
@scope_options(default_preset="high")
def command(
    file: BinaryIO | None,
    script: str | None,
    env: str | None,
    inputs: tuple[str, ...],
    model: str | None,
    yes: bool,
    scope: "Scope",
) -> None:
    """Start a shell that pipes objects through functions and models.

    It runs SCRIPT, FILE or piped input, and stops at the first failure. With none of them, it is
    interactive. The default scope is --deps with --stdlib.

    \b
      e=$(create "Try the upgrade")
      $e | run "pip install -U click" | stdout
      > make the failing test pass
      $e | changes | .export
    """
    from hutch.shell.commands import Exit
    from hutch.shell.interpreter import Interpreter
    from hutch.shell.session import Session
    from hutch.shell.syntax import NAME, BadSyntax

    if file and script is not None:
        raise click.UsageError("give a FILE or -c SCRIPT, not both")
    variables = [each.partition("=") for each in inputs]
    if not all(NAME.fullmatch(name) and equals for name, equals, _ in variables):
        raise click.UsageError("--input takes NAME=TEXT")
    if script is None and (file or not sys.stdin.isatty()):
        script = (file or sys.stdin.buffer).read().decode("utf-8-sig", errors="replace")
    chosen = None if env is None else environment(env)
    with closing(Session(current_project(), scope, env=chosen, model=model, agreed=yes)) as session:
        session.variables.update((name, text) for name, _, text in variables)
        try:
            if script is not None:
                sys.exit(Interpreter(session).run(script))
            from hutch.shell.prompt import interact

            interact(session)
        except Exit as exit:
            sys.exit(exit.status)
        except KeyboardInterrupt:
            sys.exit(130)
        except BadSyntax as error:
            report_error(error)
            sys.exit(2)
