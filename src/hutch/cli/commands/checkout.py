import click

from hutch.cli.arguments import optional_env_argument
from hutch.cli.default_environment import environment_or_default
from hutch.cli.output import inform
from hutch.cli.review import hooks_option


@click.command("checkout")
@optional_env_argument
@click.option("-b", "--branch", metavar="NAME", help="Name the branch. The default is hutch-ID.")
@hooks_option
def command(env: str | None, branch: str | None, hooks: bool) -> None:
    """Switch to a local branch with an environment's work.

    Run it again to get newer work. `hutch sync` sends your commits on that branch back to the
    environment.
    """
    inform(f"Switched to the branch {environment_or_default(env).checkout(branch, hooks=hooks)}.")
