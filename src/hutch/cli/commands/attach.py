import sys

import click

from hutch.cli.arguments import env_argument, environment
from hutch.cli.output import inform


@click.command()
@env_argument
@click.argument("name")
def command(env: str, name: str) -> None:
    """Join the terminal of a background command.

    The command must have been started with `--tty`, or by an agent with `tty`. Ctrl-] detaches
    and leaves it running. All other keys go to it. If it ends, the exit status is its own.
    """
    chosen = environment(env)
    if sys.stdin.isatty():
        inform("Ctrl-] detaches.")
    process = chosen.attach(name)
    if process.status == "running":
        inform(f"Detached. {process.name} is still running.")
    else:
        inform(f"{process.name}: {process.status}")
        sys.exit(1 if process.exit_code is None else process.exit_code)
