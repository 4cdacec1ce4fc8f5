import sys

import click

from hutch.cli.arguments import json_option, runner_option
from hutch.cli.output import print_json
from hutch.core.text import printable
from hutch.sdk.doctor import diagnose


@click.command("doctor")
@runner_option
@json_option
def command(runner: str | None, as_json: bool) -> None:
    """Check what Hutch needs, and say how to fix what is missing."""
    findings = diagnose(runner)
    if as_json:
        print_json(findings)
    for each in () if as_json else findings:
        mark, colour = (
            ("ok", "green") if each.ok else ("FAIL", "red") if each.required else ("warn", "yellow")
        )
        click.echo(
            f"{click.style(mark.ljust(4), fg=colour)}  {printable(f'{each.need}: {each.detail}')}"
        )
        if each.fix and not each.ok:
            click.echo("      " + printable(each.fix).replace("\n", "\n      "))
    sys.exit(any(each.required and not each.ok for each in findings))
