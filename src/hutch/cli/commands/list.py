from collections.abc import Mapping, Sequence

import click

from hutch.cli.arguments import current_project, json_option
from hutch.cli.environment_table import print_environments
from hutch.cli.output import inform, print_json, warn
from hutch.core.environments import Summary
from hutch.core.text import one_line
from hutch.errors import Error
from hutch.sdk.listing import Listed, list_all


@click.command("list")
@click.option("-a", "--all", "everywhere", is_flag=True, help="List those of every repository.")
@click.option("-q", "--quiet", is_flag=True, help="Print only the ids.")
@click.option("--no-trunc", is_flag=True, help="Do not shorten titles and notes.")
@json_option
def command(everywhere: bool, quiet: bool, no_trunc: bool, as_json: bool) -> None:
    """List the repository's environments, with those that need you first.

    A row shows whether the work is empty, pending, in conflict or merged, the size of its diff,
    how many of your commits it lacks, and the last check. Notes give the agent's last words or
    question, and the environments that change the same files. With `--json` or `--quiet`, the
    most recently updated come first.
    """
    summaries: Sequence[Summary]
    listed: Sequence[Listed]
    unreachable: Mapping[str, Error]
    if everywhere:
        listing = list_all()
        summaries = listed = listing.environments
        unreachable = listing.unreachable
    else:
        project = current_project()
        only_ids = quiet and not as_json
        listed = [] if only_ids else project.list_work()
        summaries = project.list() if only_ids else listed
        unreachable = project.unreachable
    if "local" in unreachable and not summaries:
        raise unreachable["local"]
    for runner, error in unreachable.items():
        names_runner = error.message.startswith(("runner ", runner))
        warn(str(error) if names_runner else f"{runner}: {error}")
    if as_json:
        print_json(summaries)
    elif quiet:
        click.echo("".join(f"{one_line(each.id)}\n" for each in summaries), nl=False)
    elif not summaries:
        inform("No environments. `hutch create` makes one.")
    else:
        print_environments(listed, shorten=not no_trunc)
