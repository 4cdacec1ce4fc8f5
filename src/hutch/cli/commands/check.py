import sys

import click

from hutch.cli.arguments import json_option, optional_env_argument
from hutch.cli.default_environment import environment_and_step
from hutch.cli.output import print_json
from hutch.cli.review import EXIT_STATUS, print_checks
from hutch.core.checks import verdict
from hutch.sdk.config import ProjectConfig


@click.command()
@optional_env_argument
@click.argument("names", nargs=-1, metavar="[CHECK]...")
@json_option
def command(env: str | None, names: tuple[str, ...], as_json: bool) -> None:
    """Run the project's checks on what a merge would land.

    The work is merged onto your current branch, in a clean environment that is thrown away. The
    commands come from [checks] in your own checkout. The exit status is 1 if one fails, and 3 if
    one could not run. ENV@N checks the work as it was after step N.
    """
    chosen, step = environment_and_step(env)
    results = chosen.check(ProjectConfig.of(chosen).checks(names), step=step)
    if as_json:
        print_json(results)
    else:
        print_checks(results)
    sys.exit(EXIT_STATUS[verdict(results)])
