import click

from hutch.cli.arguments import env_argument, environment, explanation_option, json_option
from hutch.cli.output import inform, print_json


@click.command("stop")
@env_argument
@click.argument("name", required=False)
@explanation_option
@json_option
def command(env: str, name: str | None, explanation: str, as_json: bool) -> None:
    """Stop one process in an environment, or all of them.

    NAME is from `hutch ps`. Files that they wrote are kept. Services start again with the next
    command.
    """
    chosen = environment(env)
    processes = chosen.stop(name, explanation=explanation)
    if as_json:
        print_json(processes)
        return
    for process in processes:
        inform(f"{process.name}: {process.status}")
    if services := [each.name for each in processes if each.kind == "service"]:
        inform(f"The next command runs {', '.join(services)} again.")
    if not processes:
        inform(f"Stopped all work in {chosen.id}. It had no background command or service.")
