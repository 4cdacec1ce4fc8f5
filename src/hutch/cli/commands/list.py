import click

from hutch.cli.arguments import current_project, json_option
from hutch.cli.output import inform, print_json, print_table, time_ago, warn
from hutch.core.text import one_line

_TITLE_WIDTH = 40


@click.command("list")
@click.option("-q", "--quiet", is_flag=True, help="Print only the ids.")
@click.option("--no-trunc", is_flag=True, help="Do not shorten titles.")
@json_option
def command(quiet: bool, no_trunc: bool, as_json: bool) -> None:
    """List the repository's environments, most recently updated first."""
    project = current_project()
    summaries = project.list()
    if "local" in project.unreachable and not summaries:
        raise project.unreachable["local"]
    for runner, error in project.unreachable.items():
        names_runner = error.message.startswith(("runner ", runner))
        warn(str(error) if names_runner else f"{runner}: {error}")
    if as_json:
        print_json(summaries)
    elif quiet:
        click.echo("".join(f"{one_line(each.id)}\n" for each in summaries), nl=False)
    elif not summaries:
        inform("No environments. `hutch create` makes one.")
    else:
        columns = 6 if any(each.runner != "local" for each in summaries) else 5
        width = 0 if no_trunc else _TITLE_WIDTH
        rows = (
            (
                each.id,
                one_line(each.title, width),
                each.status,
                time_ago(each.created),
                time_ago(each.updated),
                each.runner,
            )
            for each in summaries
        )
        header = ("ID", "TITLE", "STATUS", "CREATED", "UPDATED", "RUNNER")
        print_table(header[:columns], (row[:columns] for row in rows))
        for each in summaries:
            if each.failure:
                warn(f"{each.id}: {one_line(each.failure, 200)}")
