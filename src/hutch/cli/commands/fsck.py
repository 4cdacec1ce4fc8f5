import sys

import click

from hutch.cli.arguments import json_option, runner_option
from hutch.cli.output import print_json, show_progress, tell
from hutch.core.text import printable


@click.command("fsck")
@click.option("--repair", is_flag=True, help="Mend what can be mended, and say what was lost.")
@runner_option
@json_option
def command(repair: bool, runner: str | None, as_json: bool) -> None:
    """Check the store: images, layers, workspaces, journals and history."""
    from hutch.sdk.store import Store, configured_runner

    faults = Store(runner or configured_runner(), show_progress).check(repair=repair)
    if as_json:
        print_json(faults)
    elif not faults:
        click.echo("The store is whole.")
    else:
        for fault in faults:
            done = f"\n  Repaired. {fault.repair}" if fault.repair else ""
            click.echo(printable(f"{fault.subject}: {fault.problem}{done}"))
        if not repair:
            tell("Run `hutch fsck --repair`.")
    sys.exit(any(fault.repair is None for fault in faults))
