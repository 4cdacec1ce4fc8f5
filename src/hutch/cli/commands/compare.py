import click

from hutch.cli.arguments import current_project, envs_argument, json_option
from hutch.cli.comparison_table import print_comparison
from hutch.cli.output import print_json
from hutch.errors import NotFound
from hutch.sdk.comparison import compare


@click.command()
@envs_argument
@click.option("--no-checks", is_flag=True, help="Do not run the project's checks.")
@json_option
def command(envs: tuple[str, ...], no_checks: bool, as_json: bool) -> None:
    """Compare environments by checks, diff size, time and cost.

    With no ENV, all environments are compared. `hutch apply` can then take the work of one, or
    some paths from each.
    """
    project = current_project()
    named = {env.id: env for env in map(project.get, envs)}
    chosen = list(named.values() or project.environments())
    if not chosen:
        raise NotFound("there is no environment to compare", hint="`hutch create` makes one.")
    checks = dict[str, str]() if no_checks else None
    if as_json:
        print_json(compare(chosen, checks))
    else:
        print_comparison(chosen, checks)
