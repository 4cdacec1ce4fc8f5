import click

from hutch.cli.arguments import env_argument, environment
from hutch.cli.output import inform, warn


@click.command()
@env_argument
@click.argument("words", nargs=-1, required=True, metavar="TEXT")
def command(env: str, words: tuple[str, ...]) -> None:
    """Send the agent a message, which it gets with its next result."""
    step = environment(env).say(" ".join(words))
    for note in step.notes:
        warn(note)
    if not step.notes:
        inform("The agent gets this with its next result.")
