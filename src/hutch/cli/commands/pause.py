import click

from hutch.cli.arguments import env_argument, environment
from hutch.cli.output import inform


@click.command()
@env_argument
def command(env: str) -> None:
    """Refuse the agent's calls until `hutch resume`.

    A command that is already running finishes. An agent that runs inside the environment is
    stopped at once, with its commands. Your own commands and terminals still work.
    """
    chosen = environment(env)
    chosen.pause()
    inform(f"Paused {chosen.id}. `hutch resume {chosen.id}` lets the agent go on.")
