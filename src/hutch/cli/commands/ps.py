import click

from hutch.cli.arguments import env_argument, environment, json_option
from hutch.cli.output import inform, print_json, print_table, time_ago
from hutch.core.environments import ProcessInfo
from hutch.core.text import one_line


@click.command("ps")
@env_argument
@json_option
def command(env: str, as_json: bool) -> None:
    """List an environment's background commands and services.

    A process that a command left running is listed too, with its id inside the environment.
    """
    processes = environment(env).processes()
    if as_json:
        print_json(processes)
    elif not processes:
        inform("No background commands or services.")
    else:
        rows = (
            (
                each.name,
                _status(each),
                each.pid or "",
                time_ago(each.started),
                ",".join(map(str, each.ports)),
                one_line(each.command, 60),
            )
            for each in processes
        )
        print_table(("NAME", "STATUS", "PID", "STARTED", "PORTS", "COMMAND"), rows)


def _status(process: ProcessInfo) -> str:
    if process.status == "exited" and process.exit_code is not None:
        return f"exited ({process.exit_code})"
    if process.status == "running" and process.terminal:
        return "running (tty)"
    return process.status
