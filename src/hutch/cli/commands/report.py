import os
from pathlib import Path

import click

from hutch.cli.arguments import env_argument, environment, json_option
from hutch.cli.output import print_json
from hutch.errors import AlreadyExists
from hutch.util.files import write_atomically


@click.command("report")
@env_argument
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True),
    metavar="FILE",
    help="Write to this file instead of ID.html. `-` is standard output.",
)
@click.option("--open", "open_browser", is_flag=True, help="Open the page in the browser.")
@json_option
def command(env: str, output: str | None, open_browser: bool, as_json: bool) -> None:
    """Write the timeline and the diffs as one HTML page.

    The page needs no network and holds no script. The command prints its path.
    """
    source = environment(env)
    page = source.report().encode()
    if output == "-":
        click.echo(page, nl=False)
        return
    path = Path(os.path.abspath(output or f"{source.id}.html"))
    if output:
        path.write_bytes(page)
    else:
        _refuse_to_replace(path)
        write_atomically(path, page, keep_mode=True)
    if as_json:
        print_json({"path": str(path)})
    else:
        click.echo(path)
    if open_browser:
        click.launch(path.as_uri())


def _refuse_to_replace(path: Path) -> None:
    """An environment named `index` must not overwrite the user's index.html."""
    if path.exists() and b'<meta name="generator" content="Hutch">' not in path.read_bytes():
        raise AlreadyExists(f"{path} exists already", hint="Name another file with --output.")
