import click

from hutch.cli.arguments import env_argument, environment
from hutch.cli.output import inform


@click.command()
@env_argument
@click.argument("words", nargs=-1, required=True, metavar="TEXT")
def command(env: str, words: tuple[str, ...]) -> None:
    """Send the agent a message, which it gets with its next result."""
    environment(env).say(" ".join(words))
    inform("The agent gets this with its next result.")
