"""Results go to standard output; progress and messages go to standard error."""

import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import click
import msgspec

from hutch.core.text import counted, one_line, printable, printable_json
from hutch.errors import Error

_TIME_UNITS = (
    ("year", 31_536_000),
    ("month", 2_592_000),
    ("day", 86_400),
    ("hour", 3600),
    ("minute", 60),
)


def print_json(value: object) -> None:
    click.echo(printable_json(msgspec.json.format(msgspec.json.encode(value), indent=2).decode()))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [list(header), *([one_line(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        text = "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True))
        click.secho(text.rstrip(), bold=number == 0)


def inform(message: str) -> None:
    click.echo(printable(message), err=True)


def warn(message: str) -> None:
    click.echo(click.style("hutch: ", fg="yellow") + printable(message), err=True)


def show_progress(line: str) -> None:
    click.secho(printable(line), err=True, dim=True)


def report_error(error: Error) -> None:
    click.echo(click.style("hutch: ", fg="red", bold=True) + printable(str(error)), err=True)


def confirm(question: str) -> bool:
    """Ask a yes-or-no question. Without a terminal, the answer is no."""
    return sys.stdin.isatty() and click.confirm(printable(question), err=True)


def time_ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for noun, length in _TIME_UNITS:
        if seconds >= length:
            return f"{counted(int(seconds // length), noun)} ago"
    return "just now"
