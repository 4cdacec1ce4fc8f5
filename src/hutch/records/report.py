"""The timeline and the diffs as one self-contained HTML page."""

import shlex
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jinja2
from msgspec.structs import replace

from hutch.client.git.repository import Repository
from hutch.core import summaries
from hutch.core.environments import Details
from hutch.core.output import HeadAndTail
from hutch.core.records import Step
from hutch.core.text import counted, printable, without_escapes
from hutch.errors import Error
from hutch.records.reader import Records

_LONGEST_DIFF = 2 << 20
_LONGEST_PATCH = 256 << 10
_ALL_PATCHES = 16 << 20
_MOST_SHOWN = 1000


class FileDiff(NamedTuple):
    name: str
    lines: list[tuple[str, str]]
    """Each line's CSS class and text."""


def render_report(
    records: Records, details: Details, steps: list[Step], diff: str, scrub: Callable[[str], str]
) -> str:
    """`diff` is the work that the user has not merged or applied yet.

    A report is made to be passed on. `scrub` masks secrets, as has been done in `steps`.
    """
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        finalize=lambda value: value if hasattr(value, "__html__") else printable(str(value)),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    diff = scrub(diff or _all_changes(records._context.repository, details))
    attempts = [each for step in steps for each in step.network]
    turns = [step.model for step in steps if step.model]
    return templates.get_template("report.html").render(
        details=replace(details, title=scrub(details.title)),
        entries=_with_patches(records, steps, scrub),
        diff=_by_file(diff, _LONGEST_DIFF),
        step_count=len(steps),
        failures=sum(map(summaries.has_failed, steps)),
        seconds=sum(step.seconds for step in steps),
        actors=list(dict.fromkeys(summaries.actor_label(step) for step in steps if step.actor)),
        reached=summaries.hosts(attempts, allowed=True),
        refused=summaries.hosts(attempts, allowed=False),
        has_all_hosts=not any(summaries.is_cut(step, "network") for step in steps),
        tokens=sum(turn.input_tokens + turn.output_tokens for turn in turns),
        most=_MOST_SHOWN,
        summaries=summaries,
        counted=counted,
        without_escapes=without_escapes,
        join=shlex.join,
    )


def _all_changes(repository: Repository, details: Details) -> str:
    """For work that is already merged, which is when a report is often made."""
    compare = ("diff-tree", "-p", "-M", details.base.start, details.commit)
    return repository.git("-c", "core.quotePath=false", *compare)


def _with_patches(
    records: Records, steps: list[Step], scrub: Callable[[str], str]
) -> Iterator[tuple[Step, list[FileDiff]]]:
    room = _ALL_PATCHES
    for step in steps:
        try:
            patch = scrub(records.patch(step)) if room > 0 else ""
        except Error as error:
            patch = error.message
        if step.commit and room <= 0:
            patch = "The page is too large for more patches; `hutch log -p` has them all."
        room -= min(len(patch), _LONGEST_PATCH)
        yield step, _by_file(patch, _LONGEST_PATCH)


def _by_file(diff: str, limit: int) -> list[FileDiff]:
    kept = HeadAndTail(limit)
    kept.write(diff.encode(errors="replace"))
    files: list[FileDiff] = []
    in_hunks = False
    for line in kept.text().replace("\r\n", "\n").split("\n"):
        if line.startswith("diff --git "):
            files.append(FileDiff(line.rpartition(" b/")[2].removeprefix("diff --git "), []))
            in_hunks = False
        elif line:
            files = files or [FileDiff("Note", [])]
            in_hunks = in_hunks or line.startswith("@@")
            if in_hunks:
                kind = {"+": "added", "-": "deleted", "@": "hunk"}.get(line[0], "")
                files[-1].lines.append((kind, line))
            elif not line.startswith(("index ", "--- ", "+++ ")):
                files[-1].lines.append(("hunk", line))
    return files
