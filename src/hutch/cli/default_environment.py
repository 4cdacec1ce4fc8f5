"""Resolving an optional ENV argument, and asking the user if several environments fit."""

import sys

import click

from hutch.cli.arguments import current_project
from hutch.cli.output import inform, time_ago
from hutch.core.environments import Summary
from hutch.core.names import split_step
from hutch.core.text import one_line
from hutch.errors import InvalidInput
from hutch.sdk.default_environment import default_candidates, naming_hint
from hutch.sdk.environment import Environment


def environment_or_default(name: str | None, *, or_behind: bool = False) -> Environment:
    project = current_project()
    if name is None:
        name = _select(default_candidates(project, or_behind=or_behind)).id
    return project.get(name)


def environment_and_step(argument: str | None) -> tuple[Environment, int | None]:
    """The same, for a command that also takes ENV@N."""
    name, step = split_step(argument) if argument else (argument, None)
    return environment_or_default(name), step


def _select(summaries: list[Summary]) -> Summary:
    if len(summaries) == 1:
        return summaries[0]
    if not sys.stdin.isatty():
        raise InvalidInput(
            "several environments fit the current commit", hint=naming_hint(summaries)
        )
    for number, each in enumerate(summaries, 1):
        inform(f"{number:3}  {each.id}  {one_line(each.title, 50)}  ({time_ago(each.updated)})")
    choices = click.IntRange(1, len(summaries))
    picked: int = click.prompt("Which environment", type=choices, default=1, err=True)
    return summaries[picked - 1]
