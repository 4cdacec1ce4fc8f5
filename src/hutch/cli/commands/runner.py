from typing import TYPE_CHECKING, Any

import click

from hutch.cli.arguments import json_option
from hutch.cli.output import print_json, print_table, show_progress, tell, warn

if TYPE_CHECKING:
    from hutch.sdk.runners import Runners


def _runners() -> "Runners":
    from hutch.sdk.runners import Runners

    return Runners(progress=show_progress)


@click.group("runner")
def command() -> None:
    """Run environments in Docker, on a server or in a cluster.

    RUNNER is local, docker, podman, ssh://[USER@]NAME or kubernetes://CONTEXT/NAMESPACE.
    """


@command.command()
@click.argument("runner")
@click.option("--base-image", metavar="IMAGE", help="What the worker's container is made from.")
@click.option("--workers", type=int, metavar="N", help="How many pods.  [default: 1]")
@click.option("--cpus", metavar="N", help="Requested for each pod.  [default: 1]")
@click.option("--memory", metavar="SIZE", help="Requested for each pod.  [default: 2Gi]")
@click.option("--disk", metavar="SIZE", help="Each pod's volume.  [default: 20Gi]")
@click.option("--storage-class", metavar="NAME", help="Of the pods' volumes.")
@click.option("--force", is_flag=True, help="Even if processes end or environments are stranded.")
def add(runner: str, **settings: Any) -> None:
    """Set a runner up, or change its settings."""
    runners = _runners()
    runners.add(runner, **settings)
    lacks = [(worker, each) for worker, each in runners.check(runner) if not each.ok]
    for worker, each in lacks:
        warn(f"{worker}, {each.need}: {each.detail}" + (f"\n{each.fix}" if each.fix else ""))
    if any(each.required for _, each in lacks):
        tell(f"{runner} is added, but runs nothing until that is fixed.")
        raise SystemExit(1)
    tell(f"{runner} is ready. Use it with `hutch create --on {runner}`.")


@command.command("list")
@json_option
def list_runners(as_json: bool) -> None:
    """Show the runners, and whether they answer."""
    found = _runners().list()
    if as_json:
        print_json(found)
        return
    rows = [(each.name, f"{each.reachable}/{each.workers}", each.environments) for each in found]
    print_table(("RUNNER", "WORKERS", "ENVIRONMENTS"), rows)
    for each in found:
        if each.error:
            warn(each.error)


@command.command()
@click.argument("runner")
@click.option("--keep", is_flag=True, help="Only forget it here; leave its worker and data.")
@click.option("--force", is_flag=True, help="Delete its environments too.")
def remove(runner: str, keep: bool, force: bool) -> None:
    """Take a runner's worker and data away."""
    _runners().remove(runner, force=force, keep=keep)
    tell(f"Forgot {runner}." if keep else f"Removed {runner}.")


@command.command()
@click.argument("runner", required=False)
@json_option
def check(runner: str | None, as_json: bool) -> None:
    """Check each need of a runner, or of all, and print the fixes."""
    from msgspec.structs import asdict

    found = list(_runners().check(runner))
    if as_json:
        print_json([{"runner": worker, **asdict(finding)} for worker, finding in found])
    else:
        rows = [
            (
                worker,
                each.need,
                "ok" if each.ok else "FAILED" if each.required else "missing",
                each.detail,
            )
            for worker, each in found
        ]
        print_table(("RUNNER", "NEED", "STATE", "DETAIL"), rows)
        for worker, each in found:
            if each.fix and not each.ok:
                warn(f"{worker}, {each.need}: {each.fix}")
    if any(each.required and not each.ok for _, each in found):
        raise SystemExit(1)
