import click

from hutch.cli.arguments import env_argument, environment, explanation_option
from hutch.core.names import split_step


@click.command("fork")
@env_argument
@click.option("--name", metavar="ID", help="Use this id instead of a random one.")
@click.option("--title", help="Use this title instead of the parent's.")
@explanation_option
def command(env: str, name: str | None, title: str | None, explanation: str) -> None:
    """Copy a whole environment and print the copy's id.

    With ENV@N, the copy starts from the state after step N.
    """
    parent, step = split_step(env)
    click.echo(environment(parent).fork(step, name=name, title=title, explanation=explanation).id)
