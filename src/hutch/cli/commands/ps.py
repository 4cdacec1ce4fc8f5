import click

from hutch.cli.arguments import env_argument, environment, json_option
from hutch.cli.output import inform, print_json, print_table, time_ago
from hutch.core.text import one_line


@click.command("ps")
@env_argument
@json_option
def command(env: str, as_json: bool) -> None:
    """List an environment's background commands and services."""
    processes = environment(env).processes()
    if as_json:
        print_json(processes)
    elif not processes:
        inform("No background commands or services.")
    else:
        rows = (
            (
                each.name,
                f"exited ({each.exit_code})" if each.status == "exited" else each.status,
                time_ago(each.started),
                ",".join(map(str, each.ports)),
                one_line(each.command, 60),
            )
            for each in processes
        )
        print_table(("NAME", "STATUS", "STARTED", "PORTS", "COMMAND"), rows)
