import sys
from contextlib import closing
from itertools import islice
from typing import get_args

import click

from hutch.cli.arguments import current_project, envs_argument, json_option
from hutch.cli.output import print_json, warn
from hutch.core.environments import Status
from hutch.core.names import pick_name
from hutch.errors import NotFound
from hutch.sdk.project import context_of
from hutch.sdk.watcher import WaitedTooLong, wait_for

_TIMED_OUT = 124


@click.command()
@envs_argument
@click.option(
    "--until",
    multiple=True,
    type=click.Choice(get_args(Status)),
    help="Wait for this status. The option can be repeated.",
)
@click.option(
    "--all", "every", is_flag=True, help="Wait for every environment instead of the first."
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 1e9, min_open=True),
    metavar="S",
    help=f"Give up after S seconds, with exit status {_TIMED_OUT}.",
)
@json_option
def command(
    envs: tuple[str, ...],
    until: tuple[Status, ...],
    every: bool,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Wait until an environment's status changes.

    It prints the id and the new status. A change to `working` does not count. An environment that
    is already finished, blocked or over budget is reported at once. With no ENV, it waits for any
    environment. The exit status is 1 if the detached run of a reported environment failed.
    """
    project = current_project()
    known = [summary.id for summary in project.list()]
    ids = {pick_name(name, known) for name in envs} or set(known)
    if not ids:
        raise NotFound("there is no environment to wait for", hint="`hutch create` makes one.")
    found = []
    try:
        with closing(wait_for(context_of(project), ids, until, timeout)) as changes:
            for change in islice(changes, None if every else 1):
                status = change.summary.status if change.summary else "deleted"
                found.append({"id": change.env, "status": status})
                if not as_json:
                    click.echo(f"{change.env} {status}")
                if change.summary and change.summary.failure:
                    found[-1]["failure"] = change.summary.failure
                    warn(f"{change.env}: {change.summary.failure}")
    except WaitedTooLong as error:
        warn(f"{error} after {timeout:g} s")
        sys.exit(_TIMED_OUT)
    finally:
        if as_json:
            print_json(found)
    if any("failure" in each for each in found):
        sys.exit(1)
