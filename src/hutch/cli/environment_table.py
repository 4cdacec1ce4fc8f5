"""The table of `hutch list`. On a terminal it fits the width; in a pipe each row is one line."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from shutil import get_terminal_size
from typing import Any

import click

from hutch.cli.output import time_ago
from hutch.core.text import one_line
from hutch.sdk.listing import Listed, Located
from hutch.sdk.overview import behind_text, by_urgency, notes_on, size_text

_TITLE_WIDTH = 40
_NARROWEST_TITLE = 20
_GAP = "  "
_NOTHING = "-"
_STYLES: dict[str, dict[str, Any]] = {
    **{word: {"fg": "red"} for word in ("blocked", "over budget", "conflict", "failed")},
    **{word: {"fg": "yellow"} for word in ("paused", "stale", "asks")},
    **{word: {"dim": True} for word in ("empty", "merged", "said", "overlaps", _NOTHING)},
    **{word: {"fg": "cyan"} for word in ("working", "runs")},
    "passed": {"fg": "green"},
}
_STYLED_COLUMNS = ("STATUS", "WORK", "CHECK")

Row = dict[str, str]


def print_environments(environments: Sequence[Listed], *, shorten: bool) -> None:
    ordered = by_urgency(environments)
    has_runners = any(each.runner != "local" for each in ordered)
    rows = [_row(each, has_runners) for each in ordered]
    lay_out = _for_terminal if sys.stdout.isatty() else _for_pipe
    click.echo("\n".join(lay_out(ordered, rows, shorten)))


def _row(env: Listed, has_runners: bool) -> Row:
    row = {
        "ID": env.id,
        "TITLE": env.title,
        "STATUS": env.status,
        "WORK": env.work or "",
        "DIFF": size_text(env),
        "BEHIND": behind_text(env),
        "CHECK": env.check or "",
        "UPDATED": time_ago(env.updated),
        **({"RUNNER": env.runner} if has_runners else {}),
    }
    return {name: one_line(cell) or _NOTHING for name, cell in row.items()}


def _for_pipe(environments: Sequence[Listed], rows: list[Row], shorten: bool) -> list[str]:
    for env, row in zip(environments, rows, strict=True):
        row["TITLE"] = _cut(row["TITLE"], _TITLE_WIDTH if shorten else 0)
        if isinstance(env, Located):
            row["REPOSITORY"] = _repository_of(env)
        row["NOTES"] = "; ".join(map(str, notes_on(env))) or _NOTHING
    widths = _widths(rows)
    return [_line(row, widths) for row in (_header(widths), *rows)]


def _for_terminal(environments: Sequence[Listed], rows: list[Row], shorten: bool) -> list[str]:
    width = get_terminal_size().columns if shorten else 0
    widths = _fitted(_widths(rows), width - 2) if width else _widths(rows)
    groups = defaultdict[str, list[str]](list)
    for env, row in zip(environments, rows, strict=True):
        lines = groups[_repository_of(env) if isinstance(env, Located) else ""]
        mark = click.style("!", fg="red", bold=True) if env.needs_user else " "
        lines.append(f"{mark} {_line(row, widths)}")
        if "TITLE" not in widths and env.title:
            lines.append(_cut(f"    {row['TITLE']}", width))
        for note in notes_on(env):
            lines.append(click.style(_cut(f"    {note}", width), **_STYLES[note.kind]))
    table = [click.style(f"  {_line(_header(widths), widths)}", bold=True)]
    for repository, lines in groups.items():
        table += [click.style(repository, underline=True), *lines] if repository else lines
    return table


def _fitted(widths: dict[str, int], room: int) -> dict[str, int]:
    """The title gives way first, then the time. At last the title gets a line of its own."""
    others = {name: width for name, width in widths.items() if name != "TITLE"}
    least = min(widths["TITLE"], _NARROWEST_TITLE)
    timeless = {name: width for name, width in others.items() if name != "UPDATED"}

    def left_by(columns: dict[str, int]) -> int:
        return room - sum(width + len(_GAP) for width in columns.values())

    for columns, needed in ((others, least), (timeless, least * 3 // 4)):
        if left_by(columns) >= needed:
            fitted = columns | {"TITLE": min(widths["TITLE"], left_by(columns))}
            return {name: fitted[name] for name in widths if name in fitted}
    return others if left_by(others) >= -len(_GAP) else timeless


def _widths(rows: Sequence[Row]) -> dict[str, int]:
    return {name: max(len(name), *(_width(row[name]) for row in rows)) for name in rows[0]}


def _header(widths: dict[str, int]) -> Row:
    return {name: name for name in widths}


def _line(row: Row, widths: dict[str, int]) -> str:
    cells = []
    for name, width in widths.items():
        cell = _cut(row[name], width)
        style = _STYLES.get(cell) if name in _STYLED_COLUMNS else None
        cells.append((click.style(cell, **style) if style else cell) + " " * (width - _width(cell)))
    return _GAP.join(cells).rstrip()


def _cut(text: str, width: int) -> str:
    """At most `width` cells of a terminal. A width of 0 keeps it all."""
    if not width or _width(text) <= width:
        return text
    text = text[: width - 1]
    while _width(text) >= width:
        text = text[:-1]
    return f"{text}…"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth  # Its tables are slow to import.

    return max(wcswidth(text), 0)


def _repository_of(env: Located) -> str:
    return one_line(env.repository or f"not found (project {env.project})")
