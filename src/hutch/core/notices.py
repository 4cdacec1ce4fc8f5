"""Telling an agent what a person did in its environment."""

import re

from hutch.core.editors import is_editors_own
from hutch.core.records import Step, StepKind
from hutch.core.text import counted, one_line

_MAX_PATHS = 20
_MAX_ACTIONS = 50
_NOISE = re.compile(r"/(\.git|__pycache__|\.\w+_cache)(/|$)|\.py[co]$")
_MESSAGE = re.compile(r"The user( \([^`]*?\))? says: ")


def notice_texts(steps: list[Step]) -> list[str]:
    """Every message and recovery, and the newest of the other steps, with a count of the rest."""
    always = (StepKind.MESSAGE, StepKind.RECOVERY)
    older = {*[step.step for step in steps if step.kind not in always][:-_MAX_ACTIONS]}
    texts = [notice_text(step) for step in steps if step.step not in older]
    if older:
        count = counted(len(older), "earlier step")
        texts.insert(0, f"The user also took {count}, from step {min(older)} on. See the log.")
    return texts


def has_message(notices: list[str]) -> bool:
    return any(map(_MESSAGE.match, notices))


def appended(notices: list[str]) -> str:
    """As they follow a tool's result."""
    return "".join(f"\n\n[Hutch] {each}" for each in notices)


def notice_text(step: Step) -> str:
    who = f"The user ({step.actor_name})" if step.actor_name else "The user"
    if step.kind == StepKind.MESSAGE:
        return f"{who} says: {step.explanation}"
    if step.kind == StepKind.RECOVERY:
        return " ".join(["The environment was recovered after a loss of data.", *step.notes])
    action = (
        "used a terminal"
        if step.kind == StepKind.TERMINAL
        else f"ran `{one_line(step.command or '', 200)}`"
    )
    others = (each for each in step.other_files if not is_editors_own(each.path))
    changes = [*step.files, *(each for each in others if not _NOISE.search(each.path))]
    listed = [f"{change.path} ({change.change})" for change in changes[:_MAX_PATHS]]
    if len(changes) > _MAX_PATHS:
        listed.append(f"and {len(changes) - _MAX_PATHS:,} more")
    changed = f" Changed: {', '.join(listed)}." if listed else ""
    return " ".join([f"{who} {action} in step {step.step}.{changed}", *step.notes])
