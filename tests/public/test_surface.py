"""The names, flags and tools that users' programs rely on, each held by a snapshot.

After an intended change, run these tests with HUTCH_TEST_UPDATE=1 and review the diff. A line that
goes or changes breaks somebody's program, and needs an upgrade step in CHANGELOG.md.
"""

import inspect
import json
import os
from pathlib import Path

import click

import hutch
from hutch import errors
from hutch.cli.main import ALIASES
from hutch.cli.main import hutch as command_line
from tests.support.mcp_client import connect


def compare(snapshot, lines):
    path = Path(__file__).with_name(snapshot)
    if os.environ.get("HUTCH_TEST_UPDATE"):
        path.write_text("".join(f"{line}\n" for line in lines))
    assert lines == path.read_text().splitlines()


def parameters(function):
    signature = inspect.signature(function)
    bare = [
        each.replace(annotation=each.empty, default=default_of(each))
        for each in signature.parameters.values()
        if each.name not in ("self", "cls")
    ]
    return str(inspect.Signature(bare))


def default_of(parameter):
    is_plain = isinstance(parameter.default, str | int | float | tuple | None)
    return parameter.default if is_plain or parameter.default is parameter.empty else ...


def is_method(value):
    return inspect.isfunction(value) or inspect.ismethod(value)


def python_names(name, value):
    if inspect.isfunction(value):
        yield name + parameters(value)
        return
    yield name
    if inspect.isclass(value) and not issubclass(value, Exception):
        for member in dir(value):
            if not member.startswith("_") and not hasattr(tuple, member):
                found = getattr(value, member)
                yield f"{name}.{member}" + (parameters(found) if is_method(found) else "")


def test_the_python_names_are_as_released():
    lines = [
        line
        for name in hutch.__all__
        for line in python_names(f"hutch.{name}", getattr(hutch, name))
    ]
    lines += [
        f"hutch.errors.{name}({kind.__base__.__name__})"
        for name, kind in inspect.getmembers(errors, inspect.isclass)
        if issubclass(kind, hutch.Error)
    ]
    compare("python.txt", lines)


def command_lines(words, command):
    yield words
    for each in command.params:
        if isinstance(each, click.Option):
            value = "" if each.is_flag else " VALUE..." if each.multiple else " VALUE"
            yield f"{words} {'/'.join([*each.opts, *each.secondary_opts])}{value}"
    if isinstance(command, click.Group):
        context = click.Context(command)
        names = command.list_commands(context)
        for name in sorted([*names, *ALIASES, "hook"] if command is command_line else names):
            yield from command_lines(f"{words} {name}", command.get_command(context, name))


def test_the_commands_and_flags_are_as_released():
    compare("commands.txt", list(command_lines("hutch", command_line)))


def without_prose(schema):
    if not isinstance(schema, dict):
        return schema
    return {
        key: without_prose(value)
        for key, value in schema.items()
        if not (key == "description" and isinstance(value, str))
    }


def test_the_tools_and_their_arguments_are_as_released(repo):
    with connect(repo.path) as agent:
        tools = sorted(agent.tools(), key=lambda tool: tool.name)
    lines = []
    for tool in tools:
        lines.append(tool.name)
        for name, schema in tool.input_schema["properties"].items():
            need = "required" if name in tool.input_schema.get("required", ()) else "optional"
            shape = json.dumps(without_prose(schema), sort_keys=True)
            lines.append(f"{tool.name} {name} {need} {shape}")
    compare("tools.txt", lines)
