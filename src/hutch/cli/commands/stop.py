import click

from hutch.cli.arguments import env_argument, environment, json_option, why_option
from hutch.cli.output import print_json, tell


@click.command("stop")
@env_argument
@click.argument("name", required=False)
@why_option
@json_option
def command(env: str, name: str | None, why: str, as_json: bool) -> None:
    """Stop one process of an environment, or all that runs in it.

    What they wrote is kept. Services start again with the next command.
    """
    chosen = environment(env)
    processes = chosen.stop(name, explanation=why)
    if as_json:
        print_json(processes)
        return
    for process in processes:
        tell(f"{process.name}: {process.status}")
    if not processes:
        tell(f"Stopped all work in {chosen.id}. It had no background command or service.")
