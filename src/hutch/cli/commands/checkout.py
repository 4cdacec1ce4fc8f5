import click

from hutch.cli.arguments import optional_env_argument
from hutch.cli.default_environment import environment_or_default
from hutch.cli.output import inform
from hutch.cli.review import hooks_option


@click.command("checkout")
@optional_env_argument
@click.option("-b", "--branch", metavar="NAME", help="Name the branch. The default is hutch-ID.")
@click.option(
    "--worktree",
    metavar="DIR",
    type=click.Path(file_okay=False),
    help="Use a second working tree in this folder, and leave yours as it is.",
)
@hooks_option
def command(env: str | None, branch: str | None, worktree: str | None, hooks: bool) -> None:
    """Switch to a local branch with an environment's work.

    Run it again to get newer work. `hutch sync` sends your commits on that branch back to the
    environment.
    """
    name = environment_or_default(env).checkout(branch, worktree=worktree, hooks=hooks)
    inform(
        f"The branch {name} is in {worktree}." if worktree else f"Switched to the branch {name}."
    )
