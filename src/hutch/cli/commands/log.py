import sys
from collections import deque
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from hutch.cli.arguments import current_project, json_option, optional_env_argument
from hutch.cli.output import warn
from hutch.core.names import split_step
from hutch.core.record_format import UNREADABLE
from hutch.core.text import printable_json

if TYPE_CHECKING:
    from hutch.core.records import Step
    from hutch.records.reader import Records

_NUMBER = click.IntRange(min=0)


@click.command("log")
@optional_env_argument
@click.option("-p", "--patch", is_flag=True, help="Show each step's diff.")
@click.option("-v", "--verbose", is_flag=True, help="List every file, process and request.")
@click.option("-f", "--follow", is_flag=True, help="Go on as steps are taken.")
@click.option("-n", "--last", "most", type=_NUMBER, metavar="N", help="Only the last N.")
@click.option("--from", "first", type=_NUMBER, default=0, metavar="N", help="Start at step N.")
@click.option("--step", type=_NUMBER, metavar="N", help="All about step N, with its whole output.")
@click.option("--kind", "kinds", multiple=True, metavar="KIND", help="command, write, model, ...")
@click.option("--actor", metavar="WHO", help="agent, model, user, or a name.")
@click.option("--failed", is_flag=True, help="Steps that failed.")
@click.option("--refused", is_flag=True, help="Steps with a refused host or statement.")
@click.option("--path", metavar="PATH", help="Steps that changed this file, folder or glob.")
@click.option("--host", metavar="HOST", help="Steps that tried this host or glob.")
@click.option("--grep", "text", metavar="TEXT", help="Steps that said, ran or printed this.")
@json_option
def command(
    env: str | None,
    patch: bool,
    verbose: bool,
    follow: bool,
    most: int | None,
    first: int,
    step: int | None,
    as_json: bool,
    **conditions: Any,
) -> None:
    """Show what was done in an environment, oldest step first.

    ENV@N ends at step N. With --follow, --json prints one step a line. The log of merged work can
    still be read after its environment is deleted.
    """
    from hutch.records.selection import Selection
    from hutch.sdk.environment import Environment

    name, last = split_step(env) if env else (None, None)
    if follow and (last, step) != (None, None):
        raise click.UsageError("--follow cannot end at a step.")
    records = _records(name)
    chosen = Selection(**conditions)
    if last is not None:
        records.step(last)
    if most is not None and chosen == Selection() and isinstance(records, Environment):
        first = max(first, (records.inspect().step if last is None else last) - most + 1)

    def selected() -> Iterable["Step"]:
        following = records if follow and isinstance(records, Environment) else None
        end = following.inspect().step if following else last
        found = filter(chosen.matches, records.steps(first, end))
        yield from found if most is None else deque(found, maxlen=most)
        if following and end is not None:
            yield from filter(chosen.matches, following.follow(max(first, end + 1)))

    steps = selected() if step is None else [_with_output(records, step)]
    if as_json:
        _print_json(records, steps, patch, as_lines=follow)
    else:
        _print_text(records, steps, patch, full=verbose or step is not None)


def _records(name: str | None) -> "Records":
    from hutch.records.reader import find_records

    if name is None:
        from hutch.cli.choosing import chosen_environment

        return chosen_environment(None)
    return find_records(current_project(), name)


def _with_output(records: "Records", number: int) -> "Step":
    step = records.step(number)
    if "bytes dropped ...]" in step.output:
        step.output = "".join(records.output(number)) or step.output
    return step


def _print_text(records: "Records", steps: Iterable["Step"], patch: bool, full: bool) -> None:
    from hutch.records.text import render_step

    color = sys.stdout.isatty()
    for step in steps:
        diff = records.patch(step) if patch else ""
        click.echo(render_step(step, full=full, color=color, patch=diff))


def _print_json(records: "Records", steps: Iterable["Step"], patch: bool, as_lines: bool) -> None:
    """A step at a time, so that a long log starts at once and needs little memory."""
    from msgspec import json, to_builtins

    opening = "[\n"
    for step in steps:
        if step.kind == UNREADABLE:
            warn(step.explanation)
        shown = to_builtins(step) | {"patch": records.patch(step)} if patch else step
        line = printable_json(json.encode(shown).decode())
        click.echo(line if as_lines else opening + line, nl=as_lines)
        opening = ",\n"
    if not as_lines:
        click.echo("[]" if opening == "[\n" else "\n]")
