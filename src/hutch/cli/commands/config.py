"""`hutch config`. Apart from `schema`, its subcommands and their arguments are container-use's."""

import json

import click

from hutch.cli.arguments import (
    current_project,
    env_argument,
    environment,
    explanation_option,
    json_option,
    optional_env_argument,
)
from hutch.cli.commands import setup
from hutch.cli.output import inform, print_json, warn
from hutch.core.container_use import as_container_use, hutch_only_settings
from hutch.core.text import printable
from hutch.sdk.config import CommandList, NamedTable, ProjectConfig, effective_image, json_schema

_ARGUMENTS_MAY_START_WITH_DASH = {"ignore_unknown_options": True}
_ROW_TITLES = {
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

    Changes are written to .hutch/config.toml and keep its comments. They apply to new
    environments, and `apply` gives them to one that exists.
    """


command.add_command(setup.command, "agent")


@command.command()
@optional_env_argument
@json_option
def show(env: str | None, as_json: bool) -> None:
    """Show the config that a new environment gets, or that ENV has."""
    config = environment(env).inspect().config if env else _config().preview()
    shared = {"base_image": effective_image(config)} | as_container_use(config)
    rest = hutch_only_settings(config)
    if not env and (warning := _config().warning()):
        warn(warning)
    if as_json:
        print_json(shared | rest)
        return
    for key, title in _ROW_TITLES.items():
        value = shared.get(key, "(none)")
        if isinstance(value, list):
            click.echo(f"{title}:")
            _print_numbered(value, indent="  ")
        else:
            click.echo(printable(f"{title + ':':<24}{value}"))
    for key, value in ({"services": list(config.services)} | rest).items():
        if value and key != "config_folder":
            title = key.capitalize() + ":"
            click.echo(printable(f"{title:<24}{json.dumps(value, ensure_ascii=False)}"))


@command.command()
@click.option("--user", is_flag=True, help="Describe your own config file instead of a project's.")
def schema(user: bool) -> None:
    """Print the JSON Schema of .hutch/config.toml.

    An editor uses it to complete, describe and check keys. With Taplo or Even Better TOML, save it
    beside the config, and make `#:schema ./config.schema.json` the config's first line.

    \b
      hutch config schema > .hutch/config.schema.json
    """
    print_json(json_schema(user=user))


@command.command("import")
@env_argument
def import_(env: str) -> None:
    """Copy ENV's image, commands, variables and services into the config."""
    source = environment(env)
    changed = ProjectConfig.of(source).import_from(source.inspect().config)
    inform(f"Imported {', '.join(changed)} from {source.id}." if changed else "Nothing differs.")


@command.command()
@env_argument
@explanation_option
@json_option
def apply(env: str, explanation: str, as_json: bool) -> None:
    """Give ENV the config as it is now, and keep its work.

    Its background commands are stopped. With another image, set-up or feature, only the workspace
    and the volumes are kept.
    """
    chosen = environment(env)
    steps = chosen.apply_config(explanation=explanation)
    if as_json:
        print_json(steps)
        return
    for note in (note for step in steps for note in step.notes):
        inform(note)
    if any(step.details.get("rebuilt") for step in steps):
        inform(
            "It was rebuilt. Files outside the workspace and volumes are only in its earlier steps."
        )
    inform(f"{chosen.id} has the present config{'' if steps else ' already'}.")


@command.group("base-image")
def base_image() -> None:
    """Show or change the image that environments start from."""


@base_image.command("set")
@click.argument("image")
def set_image(image: str) -> None:
    """Set the image."""
    _config().set_image(image)
    inform(f"The image is now {image}.")


@base_image.command("get")
@json_option
def get_image(as_json: bool) -> None:
    """Print the image's name."""
    image = effective_image(_config().preview())
    if as_json:
        print_json(image)
    else:
        click.echo(printable(image))


@base_image.command("reset")
def reset_image() -> None:
    """Go back to the default image."""
    _config().set_image(None)
    inform("The image is the default again.")


def _command_list_group(key: CommandList, help: str) -> click.Group:
    group = click.Group(f"{key}-command", help=help)

    @group.command(context_settings=_ARGUMENTS_MAY_START_WITH_DASH)
    @click.argument("line", metavar="COMMAND")
    def add(line: str) -> None:
        """Add a command at the end of the list."""
        _config().add_command(key, line)
        inform(f"Added to `{key}`: {line}")

    @group.command(context_settings=_ARGUMENTS_MAY_START_WITH_DASH)
    @click.argument("line", metavar="COMMAND")
    def remove(line: str) -> None:
        """Remove a command from the list."""
        _config().remove_command(key, line)
        inform(f"Removed from `{key}`: {line}")

    _add_list_and_clear(group, key, f"{key}_commands", f"{key} commands")
    return group


def _named_table_group(name: str, key: NamedTable, noun: str, help: str) -> click.Group:
    group = click.Group(name, help=help)

    @group.command(
        "set", context_settings=_ARGUMENTS_MAY_START_WITH_DASH, help=f"Add or replace a {noun}."
    )
    @click.argument("entry", metavar="KEY")
    @click.argument("value")
    def set_(entry: str, value: str) -> None:
        _config().set_entry(key, entry, value)
        inform(f"Set {entry} in `{key}`.")

    @group.command(help=f"Remove a {noun}.")
    @click.argument("entry", metavar="KEY")
    def unset(entry: str) -> None:
        _config().remove_entry(key, entry)
        inform(f"Removed {entry} from `{key}`.")

    _add_list_and_clear(group, key, key, f"{noun}s")
    return group


def _add_list_and_clear(
    group: click.Group, key: CommandList | NamedTable, container_use_key: str, plural: str
) -> None:
    @group.command("list", help=f"List the {plural}.")
    @json_option
    def list_(as_json: bool) -> None:
        lines = as_container_use(_config().preview()).get(container_use_key, [])
        if as_json:
            print_json(lines)
        elif lines:
            _print_numbered(lines)
        else:
            inform(f"`{key}` is empty.")

    @group.command(help=f"Remove all {plural}.")
    def clear() -> None:
        _config().clear(key)
        inform(f"Emptied `{key}`.")


for _group in (
    _command_list_group("setup", "Edit the commands that run before the source arrives."),
    _command_list_group("install", "Edit the commands that run after the source arrives."),
    _named_table_group("env", "env", "variable", "Edit the variables that every command gets."),
    _named_table_group(
        "secret", "secrets", "secret", "Edit the secrets. A value is a reference, like env://NAME."
    ),
):
    command.add_command(_group)


def _config() -> ProjectConfig:
    return ProjectConfig(current_project())


def _print_numbered(lines: list[str], indent: str = "") -> None:
    for number, line in enumerate(lines, 1):
        click.echo(printable(f"{indent}{number}. {line}"))
