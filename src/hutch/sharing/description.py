"""A pull request's description.

All text from an environment goes into code spans. There a forge makes no link, loads no image,
mentions nobody, closes no issue and runs no quick action.
"""

from collections.abc import Sequence

from hutch.core import summaries
from hutch.core.checks import Check
from hutch.core.environments import Details
from hutch.core.records import Step, StepKind
from hutch.core.text import counted, one_line
from hutch.records.effects import steps_in_effect

# With these, a description stays within GitHub's limit, and within that of one argument.
_MOST_ROWS = 40
_WIDEST = 160


def describe(details: Details, log: Sequence[Step], checks: Sequence[Check] | None) -> str:
    """`checks` is None if they were not run."""
    # What the user says to the agent is private, and so is the prompt.
    steps = [step for step in steps_in_effect(log) if step.kind != StepKind.MESSAGE]
    actors = dict.fromkeys(summaries.actor_label(step) for step in steps[1:] if step.actor)
    made = f"Made in the Hutch environment {_code(details.id)}"
    if actors:
        made += f" by {summaries.short_list([_code(actor) for actor in actors], 5)}"
    image = _code(details.config.image or "host")
    sections = [f"{made}, from {details.base_commit[:12]} on the image {image}."]
    sections += ["## What was done", _rows([_row(step) for step in steps[1:] if step.commit])]
    sections += ["## Checks", _checks(checks)]
    sections += ["## Hosts contacted", _hosts(log)]
    return "\n\n".join(sections) + "\n"


def _row(step: Step) -> str:
    parts = [_code(text) for text in (step.explanation, summaries.headline(step)) if text.strip()]
    if summaries.has_failed(step):
        parts.append("**failed**")
    if step.files:
        parts.append(counted(summaries.total(step, "files"), "file"))
    return " · ".join(parts)


def _checks(checks: Sequence[Check] | None) -> str:
    if not checks:
        return "Not run." if checks is None else "None are configured."
    return _rows(
        [
            f"{it.status if it.passed else f'**{it.status}**'}: "
            f"{_code(it.name)} ({_code(it.command)})"
            for it in checks
        ]
    )


def _hosts(log: Sequence[Step]) -> str:
    attempts = [each for step in log for each in step.network]
    refused = [f"{_code(host)} (refused)" for host in summaries.hosts(attempts, allowed=False)]
    rows = _rows([*map(_code, summaries.hosts(attempts, allowed=True)), *refused])
    is_cut = any(summaries.is_cut(step, "network") for step in log)
    return f"{rows}\n\nThere were more attempts than the records list." if is_cut else rows


def _rows(rows: Sequence[str]) -> str:
    if len(rows) > _MOST_ROWS:
        half = _MOST_ROWS // 2
        rows = [*rows[:half], f"… {len(rows) - 2 * half:,} more", *rows[-half:]]
    return "\n".join(f"- {row}" for row in rows) or "None."


def _code(text: str) -> str:
    # A backtick would need a longer fence, and forges differ in how long a one they accept.
    line = one_line(text, _WIDEST).replace("`", "'")
    return f"`{line or ' '}`"
