import sys

import click

from hutch.cli.arguments import explanation_option, optional_env_argument
from hutch.cli.default_environment import environment_or_default
from hutch.cli.output import inform, warn
from hutch.core.text import counted


@click.command()
@optional_env_argument
@click.argument("argv", nargs=-1, metavar="[-- ARGV...]")
@explanation_option
def command(env: str | None, argv: tuple[str, ...], explanation: str) -> None:
    """Open a shell in an environment, with the files that the agent sees.

    What you change becomes a step under your name, and the agent is told with its next result.
    The agent can keep working meanwhile, unless you run `hutch pause`.
    """
    step = environment_or_default(env).terminal(argv, explanation=explanation)
    for note in step.notes:
        warn(note)
    changed = len(step.files) + step.omitted.get("files", 0)
    inform(f"Recorded as step {step.step}: {counted(changed, 'file')} changed.")
    sys.exit(step.exit_code)
