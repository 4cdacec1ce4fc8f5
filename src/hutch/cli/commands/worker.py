import click

from hutch.cli.arguments import json_option
from hutch.cli.output import print_json, tell
from hutch.core.text import counted


@click.group("worker")
def command() -> None:
    """Look at the background processes, or stop them."""


@command.command()
@json_option
def status(as_json: bool) -> None:
    """Say whether this machine's worker and the link are running. This starts nothing."""
    from msgspec.structs import asdict

    from hutch.client.connection.workers import Workers
    from hutch.util.user_dirs import state_folder

    workers = Workers(state_folder())
    found, link = workers.status(), workers.link.pid()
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
@click.option("--on", "runner", default="local", metavar="RUNNER", help="Stop that one's workers.")
def stop(runner: str) -> None:
    """Stop the worker and the link. Environments keep their files; their processes end."""
    from hutch.client.connection.workers import Workers
    from hutch.util.user_dirs import state_folder

    if runner == "local":
        stopped = Workers(state_folder()).stop()
        tell("Stopped the worker." if stopped else "The worker was not running.")
    else:
        from hutch.sdk.runners import Runners

        Runners().stop(runner)
        tell(f"No worker is running on {runner} now.")
