import click

from hutch.cli.arguments import env_argument, environment
from hutch.cli.output import inform


@click.command()
@env_argument
@click.option("--undo", is_flag=True, help="Close it to agents that have not opened it yet.")
def command(env: str, undo: bool) -> None:
    """Let confined agents open an environment that they did not create.

    An agent whose server runs with --own needs this to go on after it was restarted.
    """
    chosen = environment(env)
    chosen.assign(not undo)
    inform(f"{chosen.id} is {'no longer' if undo else 'now'} open to this repository's agents.")
