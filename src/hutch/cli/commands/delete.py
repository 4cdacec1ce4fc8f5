import sys

import click

from hutch.cli.arguments import current_project, envs_argument
from hutch.cli.output import confirm, inform, report_error
from hutch.errors import Error, UnmergedWork
from hutch.sdk.environment import Environment


@click.command("delete")
@envs_argument
@click.option(
    "--all", "everything", is_flag=True, help="Delete every environment of this repository."
)
@click.option("-f", "--force", is_flag=True, help="Delete even if work is not merged.")
def command(envs: tuple[str, ...], everything: bool, force: bool) -> None:
    """Delete environments. `discard` does the same.

    If work is not merged, you must confirm or give --force. The records of merged work stay until
    they are pruned.
    """
    if bool(envs) == everything:
        raise click.UsageError("Name the environments, or give --all.")
    project = current_project()
    chosen = project.environments() if everything else map(project.get, envs)
    failed = False
    for env in {env.id: env for env in chosen}.values():
        try:
            _delete(env, force)
        except Error as error:
            report_error(error)
            failed = True
    if failed:
        sys.exit(1)


def _delete(env: Environment, force: bool) -> None:
    try:
        env.delete(force=force)
    except UnmergedWork:
        if not confirm(f"{env.id} has work that is not merged. Delete it anyway?"):
            raise
        env.delete(force=True)
    inform(f"Deleted {env.id}.")
