import sys
from typing import Any

import click
from msgspec.structs import asdict

from hutch.cli.arguments import json_option
from hutch.cli.output import inform, print_json, print_table, show_progress, warn
from hutch.sdk.runners import Runners


def _runners() -> Runners:
    return Runners(progress=show_progress)


@click.group("runner")
def command() -> None:
    """Run environments in Docker, on a server or in a cluster.

    RUNNER is local, docker, podman, ssh://[USER@]NAME or kubernetes://CONTEXT/NAMESPACE.
    """


@command.command()
@click.argument("runner")
@click.option("--base-image", metavar="IMAGE", help="Make the worker's container from this image.")
@click.option("--workers", type=int, metavar="N", help="Run N pods. The default is 1.")
@click.option("--cpus", metavar="N", help="Request N CPUs for each pod. The default is 1.")
@click.option(
    "--memory", metavar="SIZE", help="Request this memory for each pod. The default is 2Gi."
)
@click.option(
    "--disk", metavar="SIZE", help="Give each pod a volume of this size. The default is 20Gi."
)
@click.option(
    "--storage-class", metavar="NAME", help="Use this storage class for the pods' volumes."
)
@click.option(
    "--force",
    is_flag=True,
    help="Apply the change even if it stops processes or makes environments unreachable.",
)
def add(runner: str, **settings: Any) -> None:
    """Set up a runner, or change its settings."""
    runners = _runners()
    runners.add(runner, **settings)
    problems = [(worker, each) for worker, each in runners.check(runner) if not each.ok]
    for worker, each in problems:
        warn(f"{worker}, {each.need}: {each.detail}" + (f"\n{each.fix}" if each.fix else ""))
    if any(each.required for _, each in problems):
        inform(f"{runner} is added, but runs nothing until that is fixed.")
        sys.exit(1)
    inform(f"{runner} is ready. Use it with `hutch create --on {runner}`.")


@command.command("list")
@json_option
def list_runners(as_json: bool) -> None:
    """List the runners and whether they respond."""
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
@click.option("--keep", is_flag=True, help="Forget the runner, but keep its worker and data.")
@click.option("--force", is_flag=True, help="Delete its environments too.")
def remove(runner: str, keep: bool, force: bool) -> None:
    """Remove a runner with its worker and data."""
    _runners().remove(runner, force=force, keep=keep)
    inform(f"Forgot {runner}." if keep else f"Removed {runner}.")


@command.command()
@click.argument("runner", required=False)
@json_option
def check(runner: str | None, as_json: bool) -> None:
    """Check the requirements of one runner or all, and print the fixes."""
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
        sys.exit(1)
