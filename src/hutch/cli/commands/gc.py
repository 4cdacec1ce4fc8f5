import click

from hutch.cli.arguments import json_option, runner_option
from hutch.cli.output import print_json
from hutch.core.text import size_text
from hutch.sdk.store import Store, configured_runner


@click.command("gc")
@click.option("--thin", is_flag=True, help="Also drop the file systems of most older steps.")
@runner_option
@json_option
def command(thin: bool, runner: str | None, as_json: bool) -> None:
    """Remove stored data that no environment needs, except images."""
    freed = Store(runner or configured_runner()).collect(thin=thin)
    if as_json:
        print_json({"freed": freed})
    else:
        click.echo(f"Freed {size_text(freed)}.")
