from collections.abc import Mapping, Sequence
from operator import itemgetter

import click

from hutch.cli.arguments import current_project, json_option
from hutch.cli.output import inform, print_json, print_table, time_ago, warn
from hutch.core.environments import Summary
from hutch.core.text import one_line
from hutch.errors import Error
from hutch.sdk.listing import Listed, Located, list_all

_TITLE_WIDTH = 40


@click.command("list")
@click.option("-a", "--all", "everywhere", is_flag=True, help="List those of every repository.")
@click.option("-q", "--quiet", is_flag=True, help="Print only the ids.")
@click.option("--no-trunc", is_flag=True, help="Do not shorten titles.")
@json_option
def command(everywhere: bool, quiet: bool, no_trunc: bool, as_json: bool) -> None:
    """List the repository's environments, most recently updated first."""
    summaries: Sequence[Summary]
    unreachable: Mapping[str, Error]
    if everywhere:
        listing = list_all()
        summaries, unreachable = listing.environments, listing.unreachable
    else:
        project = current_project()
        summaries = project.list() if quiet and not as_json else project.list_work()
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
        has_runners = any(each.runner != "local" for each in summaries)
        columns = [*range(6), *[6] * has_runners, *[7] * everywhere]
        width = 0 if no_trunc else _TITLE_WIDTH
        rows = (
            (
                each.id,
                one_line(each.title, width),
                each.status,
                (each.work or "") if isinstance(each, Listed) else "",
                time_ago(each.created),
                time_ago(each.updated),
                each.runner,
                _repository_of(each) if isinstance(each, Located) else "",
            )
            for each in summaries
        )
        header = ("ID", "TITLE", "STATUS", "WORK", "CREATED", "UPDATED", "RUNNER", "REPOSITORY")
        pick = itemgetter(*columns)
        print_table(pick(header), map(pick, rows))
        for each in summaries:
            if each.failure:
                warn(f"{each.id}: {one_line(each.failure, 200)}")


def _repository_of(env: Located) -> str:
    return one_line(env.repository or f"not found (project {env.project})")
