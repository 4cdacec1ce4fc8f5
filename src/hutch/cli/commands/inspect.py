import click
import msgspec

from hutch.cli.arguments import json_option, optional_env_argument
from hutch.cli.default_environment import environment_or_default
from hutch.cli.output import print_json
from hutch.core.container_use import as_container_use


@click.command("inspect")
@optional_env_argument
@json_option
def command(env: str | None, as_json: bool) -> None:
    """Print the details of an environment as JSON."""
    details = environment_or_default(env).inspect()
    # `state` is where container-use's scripts look.
    state = {
        "title": details.title,
        "created_at": details.created,
        "updated_at": details.updated,
        "config": as_container_use(details.config),
    }
    print_json(msgspec.to_builtins(details) | {"state": state})
