import click

from hutch.cli.arguments import json_option, runner_option
from hutch.cli.output import print_json, print_table
from hutch.core.text import size_text
from hutch.sdk.store import Store, configured_runner


@click.command("du")
@runner_option
@json_option
def command(runner: str | None, as_json: bool) -> None:
    """Show Hutch's disk usage for all repositories."""
    uses = Store(runner or configured_runner()).usage()
    if as_json:
        print_json(uses)
    else:
        rows = [(size_text(use.size), use.kind, use.name) for use in uses]
        total = size_text(sum(use.size for use in uses))
        print_table(("SIZE", "KIND", "NAME"), [*rows, (total, "total", "")])
