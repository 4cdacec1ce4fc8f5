"""The environment that a command means when none is named."""

import sys
from typing import TYPE_CHECKING

import click

from hutch.cli.arguments import current_project
from hutch.cli.output import ago, tell
from hutch.core.names import split_step
from hutch.core.text import one_line
from hutch.errors import InvalidInput, NotFound

if TYPE_CHECKING:
    from hutch.core.environments import Summary
    from hutch.sdk.environment import Environment


def chosen_environment(name: str | None, *, or_behind: bool = False) -> "Environment":
    """Without a name: the one whose work builds on HEAD. Of several, the person picks.

    With `or_behind`, and none such, one that started earlier in HEAD's history will do.
    """
    project = current_project()
    if name is not None:
        return project.get(name)
    if not (summaries := project.list()):
        raise NotFound("this repository has no environments", hint="`hutch create` makes one.")
    repository = project.repository
    head = repository.resolve("HEAD")
    fitting = [
        each
        for each in summaries
        if head is None or head == each.base_commit or repository.is_ancestor(head, each.commit)
    ]
    if or_behind and head and not fitting:
        fitting = [each for each in summaries if repository.is_ancestor(each.base_commit, head)]
    if not fitting:
        raise NotFound(
            "no environment builds on the current commit",
            hint=_name_one(summaries),
        )
    return project.get(_pick(fitting).id)


def chosen_state(name: str | None) -> tuple["Environment", int | None]:
    """The same, for a command that also takes ENV@N."""
    name, step = split_step(name) if name else (name, None)
    return chosen_environment(name), step


def _name_one(summaries: list["Summary"]) -> str:
    return "Name one: " + one_line(", ".join(each.id for each in summaries), 300)


def _pick(summaries: list["Summary"]) -> "Summary":
    if len(summaries) == 1:
        return summaries[0]
    if not sys.stdin.isatty():
        raise InvalidInput(
            "several environments fit the current commit",
            hint=_name_one(summaries),
        )
    for number, each in enumerate(summaries, 1):
        tell(f"{number:3}  {each.id}  {one_line(each.title, 50)}  ({ago(each.updated)})")
    choices = click.IntRange(1, len(summaries))
    picked: int = click.prompt("Which environment", type=choices, default=1, err=True)
    return summaries[picked - 1]
