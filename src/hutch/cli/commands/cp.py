import click

from hutch.cli.arguments import environment, explanation_option
from hutch.cli.output import warn
from hutch.core.names import split_step


@click.command("cp")
@click.argument("source", metavar="SRC")
@click.argument("destination", metavar="DEST")
@explanation_option
def command(source: str, destination: str, explanation: str) -> None:
    """Copy files into, out of or between environments.

    A path in an environment is written ENV:PATH. For a local file with a colon in its name, write
    ./a:b.

    \b
      hutch cp notes.txt ENV:docs/
      hutch cp ENV@3:dist ./dist
      hutch cp ENV:src/util.py OTHER:src/
    """
    if "-" in (source, destination):
        raise click.UsageError("To pipe a file, use `hutch exec`. Write ./- for a file named -.")
    match _environment_path(source), _environment_path(destination):
        case _, (name, _) if "@" in name:
            raise click.UsageError("An earlier step cannot be changed. Fork it first.")
        case (name, path), (other, to):
            from hutch.sdk.copying import copy_between

            name, step = split_step(name)
            copied = copy_between(
                environment(name), path, environment(other), to, step=step, explanation=explanation
            )
            for note in copied.notes:
                warn(note)
        case None, (name, path):
            for note in environment(name).copy_in(source, path, explanation=explanation).notes:
                warn(note)
        case (name, path), None:
            name, step = split_step(name)
            environment(name).copy_out(path, destination, step=step)
        case _:
            raise click.UsageError("At least one of SRC and DEST must be ENV:PATH.")


def _environment_path(argument: str) -> tuple[str, str] | None:
    name, colon, path = argument.partition(":")
    return (name, path) if colon and name and "/" not in name else None
