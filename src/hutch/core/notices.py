"""Telling an agent what a person did in its environment."""

from hutch.core.records import Step
from hutch.core.text import one_line

_MOST_PATHS = 20


def news_of(step: Step) -> str:
    who = f"The user ({step.actor_name})" if step.actor_name else "The user"
    if step.kind == "message":
        return f"{who} says: {step.explanation}"
    if step.kind == "recovery":
        return " ".join(["The environment was recovered after a loss of data.", *step.notes])
    did = (
        "used a terminal"
        if step.kind == "terminal"
        else f"ran `{one_line(step.command or '', 200)}`"
    )
    changes = [*step.files, *step.other_files]
    listed = [f"{change.path} ({change.change})" for change in changes[:_MOST_PATHS]]
    if len(changes) > _MOST_PATHS:
        listed.append(f"and {len(changes) - _MOST_PATHS:,} more")
    changed = f" Changed: {', '.join(listed)}." if listed else ""
    return " ".join([f"{who} {did} in step {step.step}.{changed}", *step.notes])
