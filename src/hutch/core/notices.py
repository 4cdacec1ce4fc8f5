"""Telling an agent what a person did in its environment."""

from hutch.core.records import Step, StepKind
from hutch.core.text import one_line

_MAX_PATHS = 20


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
    changes = [*step.files, *step.other_files]
    listed = [f"{change.path} ({change.change})" for change in changes[:_MAX_PATHS]]
    if len(changes) > _MAX_PATHS:
        listed.append(f"and {len(changes) - _MAX_PATHS:,} more")
    changed = f" Changed: {', '.join(listed)}." if listed else ""
    return " ".join([f"{who} {action} in step {step.step}.{changed}", *step.notes])
