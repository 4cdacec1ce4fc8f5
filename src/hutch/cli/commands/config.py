"""The subcommands and their arguments are container-use's."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from hutch.cli.arguments import (
    current_project,
    env_argument,
    environment,
    json_option,
    optional_env_argument,
)
from hutch.cli.commands import setup
from hutch.cli.output import print_json, tell, warn
from hutch.core.text import printable
from hutch.errors import NotFound

if TYPE_CHECKING:
    from hutch.core.config import Config

_TAKES_DASHES = {"ignore_unknown_options": True}
_ROWS = {
    "base_image": "Base Image",
    "workdir": "Workdir",
    "setup_commands": "Setup Commands",
    "install_commands": "Install Commands",
    "env": "Environment Variables",
    "secrets": "Secrets",
}


@click.group("config")
def command() -> None:
    """Show or change the project's config.

    Changes go to .hutch/config.toml, whose comments are kept. They reach new environments only.
    """


command.add_command(setup.command, "agent")


@command.command()
@optional_env_argument
@json_option
def show(env: str | None, as_json: bool) -> None:
    """Show what a new environment gets, or what ENV has."""
    import json

    from hutch.client.config.container_use import as_container_use, beyond_container_use
    from hutch.client.config.sources import project_source

    config = environment(env).inspect().config if env else _config()
    shared = {"base_image": _image(config)} | as_container_use(config)
    rest = beyond_container_use(config)
    if not env and (warning := project_source(current_project().repository.root).warning):
        warn(warning)
    if as_json:
        print_json(shared | rest)
        return
    for key, title in _ROWS.items():
        value = shared.get(key, "(none)")
        if isinstance(value, list):
            click.echo(f"{title}:")
            _print_numbered(value, indent="  ")
        else:
            click.echo(printable(f"{title + ':':<24}{value}"))
    for key, value in ({"services": list(config.services)} | rest).items():
        if value:
            title = key.capitalize() + ":"
            click.echo(printable(f"{title:<24}{json.dumps(value, ensure_ascii=False)}"))


@command.command("import")
@env_argument
def import_(env: str) -> None:
    """Make ENV's image, commands, variables and services the project's."""
    from hutch.client.config.editing import import_config

    found = environment(env)
    changed = import_config(found.project, found.inspect().config)
    tell(f"Imported {', '.join(changed)} from {found.id}." if changed else "Nothing differs.")


@command.group("base-image")
def base_image() -> None:
    """The image that environments start from."""


@base_image.command("set")
@click.argument("image")
def set_image(image: str) -> None:
    """Choose the image."""
    _change({"image": image}, f"The image is now {image}.")


@base_image.command("get")
@json_option
def get_image(as_json: bool) -> None:
    """Print the image's name."""
    if as_json:
        print_json(_image(_config()))
    else:
        click.echo(printable(_image(_config())))


@base_image.command("reset")
def reset_image() -> None:
    """Go back to the default image."""
    _change({"image": None}, "The image is the default again.")


def _command_list(key: str, meaning: str) -> click.Group:
    group = click.Group(f"{key}-command", help=meaning)

    @group.command(context_settings=_TAKES_DASHES)
    @click.argument("line", metavar="COMMAND")
    def add(line: str) -> None:
        """Add a command at the end."""
        _change({key: [*getattr(_config(), key), line]}, f"Added to `{key}`: {line}")

    @group.command(context_settings=_TAKES_DASHES)
    @click.argument("line", metavar="COMMAND")
    def remove(line: str) -> None:
        """Remove a command, wherever it stands."""
        if line.strip() not in (lines := getattr(_config(), key)):
            raise NotFound(f"`{key}` has no command {line!r}", hint="`list` shows them.")
        kept = [each for each in lines if each != line.strip()]
        _change({key: kept}, f"Removed from `{key}`: {line}")

    _add_list_and_clear(group, key, f"{key}_commands", [])
    return group


def _named_values(name: str, key: str, meaning: str, wrap: Callable[[str], object]) -> click.Group:
    group = click.Group(name, help=meaning)

    @group.command("set", context_settings=_TAKES_DASHES)
    @click.argument("entry", metavar="KEY")
    @click.argument("value")
    def set_(entry: str, value: str) -> None:
        """Add one, or replace it."""
        _change({key: {entry: wrap(value)}}, f"Set {entry} in `{key}`.")

    @group.command()
    @click.argument("entry", metavar="KEY")
    def unset(entry: str) -> None:
        """Remove one."""
        from hutch.client.config.sources import project_source

        if entry not in project_source(current_project().repository.root).settings.get(key, {}):
            raise NotFound(f"the project's `{key}` has no {entry!r}", hint="`list` shows them.")
        _change({key: {entry: None}}, f"Removed {entry} from `{key}`.")

    _add_list_and_clear(group, key, key, None)
    return group


def _add_list_and_clear(group: click.Group, key: str, shown_as: str, empty: object) -> None:
    @group.command("list")
    @json_option
    def list_(as_json: bool) -> None:
        """Show them."""
        from hutch.client.config.container_use import as_container_use

        lines = as_container_use(_config()).get(shown_as, [])
        if as_json:
            print_json(lines)
        elif lines:
            _print_numbered(lines)
        else:
            tell(f"`{key}` is empty.")

    @group.command()
    def clear() -> None:
        """Remove them all."""
        _change({key: empty}, f"Emptied `{key}`.")


for _group in (
    _command_list("setup", "Commands that run before the source arrives."),
    _command_list("install", "Commands that run after the source arrives."),
    _named_values("env", "env", "Variables that every command gets.", str),
    _named_values("secret", "secrets", "Secrets, by reference.", lambda source: {"from": source}),
):
    command.add_command(_group)


def _config() -> "Config":
    from hutch.client.config import preview_config

    return preview_config(current_project().repository.root)


def _image(config: "Config") -> str:
    from hutch.client.runners.names import default_runner
    from hutch.core.image_names import default_image

    return config.image or default_image(config.runner or default_runner())


def _change(changes: dict[str, Any], outcome: str) -> None:
    from hutch.client.config.editing import change_config

    change_config(current_project(), changes)
    tell(outcome)


def _print_numbered(lines: list[str], indent: str = "") -> None:
    for number, line in enumerate(lines, 1):
        click.echo(printable(f"{indent}{number}. {line}"))
