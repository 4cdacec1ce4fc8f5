"""Arguments that many commands share."""

from contextlib import suppress
from typing import TYPE_CHECKING

import click

from hutch.cli.output import show_progress
from hutch.errors import Error

# The SDK is imported on use, since `hutch version` and the like need none of it.
if TYPE_CHECKING:
    from hutch.sdk.environment import Environment
    from hutch.sdk.project import Project


def current_project() -> "Project":
    """The repository around the current folder, open until the command ends."""
    from hutch.sdk.project import open

    root = click.get_current_context().find_root()
    if root.obj is None:
        root.obj = root.with_resource(open(".", progress=show_progress))
    project: Project = root.obj
    return project


def environment(name: str) -> "Environment":
    return current_project().get(name)


def complete_environment(_: click.Context, __: click.Parameter, prefix: str) -> list[str]:
    from hutch.sdk.project import open

    with suppress(Error), open(".") as project:
        return [summary.id for summary in project.list() if summary.id.startswith(prefix)]
    return []


env_argument = click.argument("env", shell_complete=complete_environment)
optional_env_argument = click.argument("env", required=False, shell_complete=complete_environment)
envs_argument = click.argument(
    "envs", nargs=-1, metavar="ENV...", shell_complete=complete_environment
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
explanation_option = click.option(
    "-m",
    "--message",
    "explanation",
    default="",
    metavar="WHY",
    help="Record this reason in the log.",
)
runner_option = click.option(
    "--on", "runner", metavar="RUNNER", help="Use this runner instead of the default one."
)
remote_option = click.option(
    "--remote",
    metavar="NAME|URL",
    help="Use this remote. The default is the current branch's, or origin.",
)
