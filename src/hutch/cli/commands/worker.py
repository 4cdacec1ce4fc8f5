import click
from msgspec.structs import asdict

from hutch.cli.arguments import json_option
from hutch.cli.output import inform, print_json
from hutch.core.text import counted
from hutch.sdk.daemons import daemon_status, stop_daemons


@click.group("worker")
def command() -> None:
    """Show or stop Hutch's background processes."""


@command.command()
@json_option
def status(as_json: bool) -> None:
    """Show whether this machine's worker and the link are running.

    It starts neither of them.
    """
    found, link = daemon_status()
    if as_json:
        print_json({"pid": None, **(asdict(found) if found else {}), "link_pid": link})
        return
    if found:
        click.echo(
            f"The worker is running: pid {found.pid}, version {found.version}, "
            f"{counted(found.environments, 'environment')}, {found.running} with processes."
        )
    else:
        click.echo("The worker is not running. The next call starts it.")
    click.echo(f"The link is running: pid {link}." if link else "The link is not running.")


@command.command()
@click.option(
    "--on", "runner", default="local", metavar="RUNNER", help="Stop this runner's workers instead."
)
def stop(runner: str) -> None:
    """Stop the worker, the link and the fork servers.

    Environments keep their files, and their processes end.
    """
    if runner == "local":
        stopped = stop_daemons()
        inform("Stopped the worker." if stopped else "The worker was not running.")
    else:
        from hutch.sdk.runners import Runners

        Runners().stop(runner)
        inform(f"No worker is running on {runner} now.")
