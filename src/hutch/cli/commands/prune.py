import re
from datetime import timedelta

import click

from hutch.cli.arguments import current_project, json_option
from hutch.cli.output import inform, print_json, warn

_DAY = 86_400
_UNITS = {"mo": 30 * _DAY, "min": 60, "m": 60, "s": 1, "h": 3600}
_UNITS |= {"d": _DAY, "w": 7 * _DAY, "y": 365 * _DAY}
_DURATION = rf"(\d{{1,9}}(?:\.\d+)?)({'|'.join(_UNITS)})"


def _parse_age(_: click.Context, __: click.Parameter, text: str) -> timedelta:
    if not re.fullmatch(f"0|(?:{_DURATION})+", text):
        raise click.BadParameter(f"{text!r} is not an age such as 24h, 3d, 2w or 1mo.")
    if found := re.fullmatch(r"(?:[\d.]+y)?([\d.]+)m(?:[\d.]+[wd])*", text):
        raise click.BadParameter(
            f"{text!r} needs a clearer unit: {found[1]}min for minutes, or {found[1]}mo for months."
        )
    seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_DURATION, text))
    return timedelta(seconds=min(seconds, 1e12))


@click.command("prune")
@click.option(
    "--before",
    default="1w",
    metavar="AGE",
    callback=_parse_age,
    show_default=True,
    help="Delete what has not changed for this long, such as 30min, 24h, 3d, 2w or 1mo.",
)
@click.option("--dry-run", is_flag=True, help="List what would be deleted, and delete nothing.")
@click.option("-f", "--force", is_flag=True, help="Also delete those whose work would be lost.")
@json_option
def command(before: timedelta, dry_run: bool, force: bool, as_json: bool) -> None:
    """Delete old environments, and the old records of merged ones."""
    pruned = current_project().prune(before, force=force, dry_run=dry_run)
    if as_json:
        print_json(pruned)
        return
    verb = "Would delete" if dry_run else "Deleted"
    for name in (*pruned.deleted, *(f"the records of {name}" for name in pruned.records)):
        click.echo(f"{verb} {name}.")
    for name, reason in pruned.spared.items():
        warn(f"{name} stays: {reason}." + ("" if force else " --force deletes it."))
    if not (pruned.deleted or pruned.records or pruned.spared):
        inform("Nothing is that old.")
