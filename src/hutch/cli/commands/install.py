import click

from hutch.cli.arguments import env_argument, environment, json_option
from hutch.cli.output import inform, print_json


@click.command("install")
@env_argument
@json_option
def command(env: str, as_json: bool) -> None:
    """Run an environment's `install` commands.

    Use it after `hutch create --no-install`, or once you have fixed what made them fail. If you
    have changed the commands themselves, use `hutch config apply`.
    """
    chosen = environment(env)
    steps = chosen.install()
    if as_json:
        print_json(steps)
    else:
        inform(
            f"`install` succeeded in {chosen.id}." if steps else f"{chosen.id} has no `install`."
        )
