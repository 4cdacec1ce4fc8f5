"""The table that compares several attempts at one task."""

from collections.abc import Mapping, Sequence

import click

from hutch.cli.output import print_table
from hutch.core.summaries import duration
from hutch.core.text import one_line
from hutch.sdk.comparison import Attempt, compare
from hutch.sdk.environment import Environment

_MAX_SHARED_FILES = 20


def print_comparison(envs: Sequence[Environment], checks: Mapping[str, str] | None = None) -> None:
    attempts = compare(envs, checks)
    rows = [_row(attempt) for attempt in attempts]
    names = dict.fromkeys(name for row in rows for name in row)
    columns = [name for name in names if any(row.get(name) for row in rows)]
    print_table(columns, [[row.get(name) or "-" for name in columns] for row in rows])
    problems = {
        f"{attempt.id}: {one_line(check.problem.splitlines()[0])}": None
        for attempt in attempts
        for check in attempt.checks
        if check.problem
    }
    if problems:
        click.secho("\nWhy checks could not run", bold=True)
        click.echo("\n".join(problems))
    notes = {
        f"{attempt.id}: {one_line(note)}": None
        for attempt in attempts
        for check in attempt.checks
        for note in check.notes
    }
    if notes:
        click.secho("\nNotes on the checks", bold=True)
        click.echo("\n".join(notes))
    shared = sorted({path for attempt in attempts for path in attempt.shared_files})
    if shared:
        click.secho("\nFiles that several of them touch", bold=True)
    for path in shared[:_MAX_SHARED_FILES]:
        ids = [attempt.id for attempt in attempts if path in attempt.shared_files]
        click.echo(f"{one_line(path)}: {', '.join(ids)}")
    if len(shared) > _MAX_SHARED_FILES:
        click.echo(f"... and {len(shared) - _MAX_SHARED_FILES:,} more")


def _row(attempt: Attempt) -> dict[str, str]:
    return {
        "ID": attempt.id,
        "STATUS": "merged" if attempt.merged else attempt.status,
        **{f"CHECK {one_line(check.name)}": check.status for check in attempt.checks},
        "FILES": str(len(attempt.files)),
        "LINES": f"+{attempt.added} -{attempt.removed}",
        "STEPS": str(attempt.steps),
        "TIME": duration(attempt.seconds),
        "TOKENS": f"{attempt.tokens:,}" if attempt.tokens else "",
        "COST": "" if attempt.usd is None else f"${attempt.usd:.4f}",
        "TITLE": one_line(attempt.title, 40),
    }
