import sys

import click

from hutch.cli.arguments import current_project, json_option, optional_env_argument
from hutch.cli.default_environment import environment_and_step
from hutch.cli.output import print_json
from hutch.core.text import one_line, printable
from hutch.sdk.config import ProjectConfig


@click.command()
@optional_env_argument
@click.argument("names", nargs=-1, metavar="[CHECK]...")
@json_option
def command(env: str | None, names: tuple[str, ...], as_json: bool) -> None:
    """Run the project's checks on an environment's work.

    The commands come from [checks] in your own checkout, and run in a fork that is thrown away.
    The exit status is 1 if one fails. With ENV@N, they run on the state after step N.
    """
    chosen, step = environment_and_step(env)
    results = chosen.check(ProjectConfig(current_project()).checks(names), step=step)
    if as_json:
        print_json(results)
    for check in () if as_json else results:
        verdict = click.style("passed", "green") if check.passed else click.style("failed", "red")
        status = "" if check.passed else f", exit code {check.exit_code}"
        click.echo(f"{verdict}  {one_line(check.name)} ({check.seconds:.1f} s{status})")
        for line in () if check.passed else printable(check.output).splitlines():
            click.echo(f"    {line}")
    sys.exit(0 if all(check.passed for check in results) else 1)
