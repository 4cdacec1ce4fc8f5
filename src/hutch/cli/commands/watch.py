import sys
from contextlib import suppress

import click
import msgspec

from hutch.cli.arguments import current_project, json_option


@click.command()
@click.option("--plain", is_flag=True, help="Print a line for each event instead of the screen.")
@json_option
def command(plain: bool, as_json: bool) -> None:
    """Watch all environments live, and control them by keyboard."""
    project = current_project()
    if plain or as_json or not (sys.stdin.isatty() and sys.stdout.isatty()):
        from hutch.watch.events import events

        with suppress(KeyboardInterrupt):
            for event in events(project):
                click.echo(msgspec.json.encode(event) if as_json else str(event))
        return
    from hutch.watch.screen import WatchApp

    project.list()  # If the worker cannot start, fail before the screen hides the error.
    project.progress = lambda line: None
    WatchApp(project).run()
