import sys

import click

from hutch.cli.arguments import current_project, envs_argument
from hutch.cli.output import confirm, inform, report_error
from hutch.errors import Error, UnmergedWork
from hutch.sdk.environment import Environment
from hutch.sdk.project import Project


@click.command("delete")
@envs_argument
@click.option(
    "--all", "everything", is_flag=True, help="Delete every environment of this repository."
)
@click.option("-f", "--force", is_flag=True, help="Delete even if work would be lost.")
@click.option(
    "--project",
    "project_id",
    metavar="ID",
    help="Delete from a repository that is gone, as `list --all` names it. Needs --force.",
)
def command(envs: tuple[str, ...], everything: bool, force: bool, project_id: str | None) -> None:
    """Delete environments. `discard` does the same.

    You must confirm or give --force if something would be lost: work that is not merged, a stash,
    a side branch, a nested repository, a step under way or a file that was left out of git. The
    records of merged work stay until they are pruned.
    """
    if bool(envs) == everything:
        raise click.UsageError("Name the environments, or give --all.")
    if project_id and not force:
        raise click.UsageError("--project needs --force, since what is merged cannot be checked.")
    context = click.get_current_context()
    project = context.with_resource(Project(project_id)) if project_id else current_project()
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
    except UnmergedWork as error:
        if not confirm(f"{error.message}. Delete it anyway?"):
            raise
        env.delete(force=True)
    inform(f"Deleted {env.id}.")
