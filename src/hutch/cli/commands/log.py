import sys
from collections import deque
from collections.abc import Iterable
from typing import Any

import click
from msgspec import json, to_builtins

from hutch.cli.arguments import current_project, json_option, optional_env_argument
from hutch.cli.default_environment import environment_or_default
from hutch.cli.output import warn
from hutch.core.names import split_step
from hutch.core.records import Step, StepKind
from hutch.core.text import printable_json
from hutch.records.filters import StepFilter
from hutch.records.reader import Records
from hutch.records.text import render_step
from hutch.sdk.environment import Environment
from hutch.sdk.records import find_records

_NUMBER = click.IntRange(min=0)


@click.command("log")
@optional_env_argument
@click.option("-p", "--patch", is_flag=True, help="Show each step's diff.")
@click.option("-v", "--verbose", is_flag=True, help="List every file, process and request.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing new steps.")
@click.option(
    "-n", "--last", "count", type=_NUMBER, metavar="N", help="Show only the last N steps."
)
@click.option("--from", "first", type=_NUMBER, default=0, metavar="N", help="Start at step N.")
@click.option("--step", type=_NUMBER, metavar="N", help="Show step N with all its output.")
@click.option(
    "--kind",
    "kinds",
    multiple=True,
    metavar="KIND",
    help="Show only steps of this kind, such as command, write or model.",
)
@click.option("--actor", metavar="WHO", help="Show only steps by agent, model, user, or this name.")
@click.option("--failed", is_flag=True, help="Show only steps that failed.")
@click.option("--refused", is_flag=True, help="Show only steps with a refused host or statement.")
@click.option(
    "--path",
    metavar="PATH",
    help="Show only steps that changed this file, folder or glob. It starts at the workspace.",
)
@click.option("--host", metavar="HOST", help="Show only steps that contacted this host or glob.")
@click.option(
    "--grep",
    "text",
    metavar="TEXT",
    help="Show only steps whose explanation, command or output contains TEXT.",
)
@json_option
def command(
    env: str | None,
    patch: bool,
    verbose: bool,
    follow: bool,
    count: int | None,
    first: int,
    step: int | None,
    as_json: bool,
    **conditions: Any,
) -> None:
    """Show what was done in an environment, oldest step first.

    ENV@N ends at step N. With --follow, --json prints one step a line. The log of merged work can
    still be read after its environment is deleted.
    """
    name, last = split_step(env) if env else (None, None)
    if follow and (last, step) != (None, None):
        raise click.UsageError("--follow cannot end at a step.")
    records = _records(name)
    step_filter = StepFilter(**conditions)
    if last is not None:
        records.step(last)
    if count is not None and step_filter == StepFilter() and isinstance(records, Environment):
        first = max(first, (records.inspect().step if last is None else last) - count + 1)

    def matches(step: Step) -> bool:
        return step_filter.matches(step, records)

    def selected() -> Iterable[Step]:
        following = records if follow and isinstance(records, Environment) else None
        end = following.inspect().step if following else last
        found = filter(matches, records.steps(first, end))
        yield from found if count is None else deque(found, maxlen=count)
        if following and end is not None:
            yield from filter(matches, following.follow(max(first, end + 1)))

    steps = selected() if step is None else [_with_output(records, step)]
    if as_json:
        _print_json(records, steps, patch, as_lines=follow)
    else:
        _print_text(records, steps, patch, full=verbose or step is not None)


def _records(name: str | None) -> Records:
    if name is None:
        return environment_or_default(None)
    return find_records(current_project(), name)


def _with_output(records: Records, number: int) -> Step:
    step = records.step(number)
    if step.output_dropped:
        step.output = "".join(records.output(number)) or step.output
    return step


def _print_text(records: Records, steps: Iterable[Step], patch: bool, full: bool) -> None:
    color = sys.stdout.isatty()
    for step in steps:
        diff = records.patch(step) if patch else ""
        click.echo(render_step(step, full=full, color=color, patch=diff))


def _print_json(records: Records, steps: Iterable[Step], patch: bool, as_lines: bool) -> None:
    """Prints one step at a time, so that a long log starts at once and needs little memory."""
    opening = "[\n"
    for step in steps:
        if step.kind == StepKind.UNREADABLE:
            warn(step.explanation)
        shown = to_builtins(step) | {"patch": records.patch(step)} if patch else step
        line = printable_json(json.encode(shown).decode())
        click.echo(line if as_lines else opening + line, nl=as_lines)
        opening = ",\n"
    if not as_lines:
        click.echo("[]" if opening == "[\n" else "\n]")
