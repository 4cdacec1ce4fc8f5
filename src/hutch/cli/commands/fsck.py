import sys

import click

from hutch.cli.arguments import json_option, runner_option
from hutch.cli.output import inform, print_json, show_progress
from hutch.core.text import printable
from hutch.sdk.store import Store, configured_runner


@click.command("fsck")
@click.option("--repair", is_flag=True, help="Repair what can be repaired, and say what was lost.")
@runner_option
@json_option
def command(repair: bool, runner: str | None, as_json: bool) -> None:
    """Check the store for damage.

    The check covers images, layers, workspaces, journals and git history.
    """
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
            inform("Run `hutch fsck --repair`.")
    sys.exit(any(fault.repair is None for fault in faults))
