"""Telling an agent what a person did in its environment."""

import re
from itertools import groupby

from hutch.core.editors import EDIT, LOG_IN, is_editors_own
from hutch.core.records import Step, StepKind
from hutch.core.text import counted, one_line

_MAX_PATHS = 20
_MAX_ACTIONS = 50
_NOISE = re.compile(r"/(\.git|__pycache__|\.\w+_cache)(/|$)|\.py[co]$")
_MESSAGE = re.compile(r"The user( \([^`]*?\))? says: ")


def notice_texts(steps: list[Step]) -> list[str]:
    """Every message and recovery, and the newest of the other steps, with a count of the rest."""
    always = (StepKind.MESSAGE, StepKind.RECOVERY)
    # An upload of a folder is a step for each file.
    grouped = groupby(steps, lambda step: (step.actor_name,) if _is_over_ssh(step) else step.step)
    runs = [run for _, group in grouped if _is_news(run := list(group))]
    actions = [run for run in runs if run[0].kind not in always]
    older = {step.step for run in actions[:-_MAX_ACTIONS] for step in run}
    texts = [notice_text(*run) for run in runs if run[0].step not in older]
    if older:
        count = counted(len(older), "earlier step")
        texts.insert(0, f"The user also took {count}, from step {min(older)} on. See the log.")
    return texts


def has_message(notices: list[str]) -> bool:
    return any(map(_MESSAGE.match, notices))


def appended(notices: list[str]) -> str:
    """As they follow a tool's result."""
    return "".join(f"\n\n[Hutch] {each}" for each in notices)


def notice_text(step: Step, *following: Step) -> str:
    """Only steps over SSH are followed by others."""
    who = f"The user ({step.actor_name})" if step.actor_name else "The user"
    if step.kind == StepKind.MESSAGE:
        return f"{who} says: {step.explanation}"
    if step.kind == StepKind.RECOVERY:
        return " ".join(["The environment was recovered after a loss of data.", *step.notes])
    if _is_over_ssh(step):
        action = "worked over SSH"
    elif step.kind == StepKind.TERMINAL:
        action = "used a terminal"
    else:
        action = f"ran `{one_line(step.command or '', 200)}`"
    changes = _changes(run := [step, *following])
    listed = changes[:_MAX_PATHS]
    if len(changes) > _MAX_PATHS:
        listed.append(f"and {len(changes) - _MAX_PATHS:,} more")
    changed = f" Changed: {', '.join(listed)}." if listed else ""
    when = f"steps {step.step} to {run[-1].step}" if following else f"step {step.step}"
    notes = list(dict.fromkeys(note for each in run for note in each.notes))
    return " ".join([f"{who} {action} in {when}.{changed}", *notes[-_MAX_PATHS:]])


def _is_over_ssh(step: Step) -> bool:
    return step.kind != StepKind.MESSAGE and step.explanation in (LOG_IN, EDIT)


def _is_news(run: list[Step]) -> bool:
    return not _is_over_ssh(run[0]) or bool(_changes(run)) or any(step.notes for step in run)


def _changes(run: list[Step]) -> list[str]:
    """What the steps changed together, such as `a.py (added)`."""
    others = (each for step in run for each in step.other_files if not is_editors_own(each.path))
    files = [each for step in run for each in step.files]
    first, last = dict[str, str](), dict[str, str]()
    for each in (*files, *(each for each in others if not _NOISE.search(each.path))):
        first.setdefault(each.path, each.change)
        last[each.path] = each.change
    joined = {("added", "modified"): "added", ("deleted", "added"): "modified"}
    return [
        f"{path} ({joined.get((first[path], change), change)})"
        for path, change in last.items()
        if (first[path], change) != ("added", "deleted")
    ]
