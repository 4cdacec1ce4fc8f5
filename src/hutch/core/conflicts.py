"""Describing a sync, and the files that are in conflict."""

from collections.abc import Sequence

from hutch.core.records import Step, StepKind
from hutch.core.text import counted, one_line

_MOST_NAMED = 20


def sync_summary(step: Step, env: str) -> str:
    if step.kind != StepKind.SYNC:
        command = one_line(step.command or "", 200)
        return f"Step {step.step} ran `install` again in {env}, for commits that it had: {command}"
    files = counted(len(step.files) + step.omitted.get("files", 0), "file")
    return f"Step {step.step} brought {step.details['ref']} into {env}: {files} changed."


def conflict_list(unmarked: Sequence[str], marked: Sequence[str]) -> str:
    """Files without markers come first, since no search finds them."""
    names = [f"{one_line(path, 200)} (no markers)" for path in unmarked[:_MOST_NAMED]]
    names += (one_line(path, 200) for path in marked[: _MOST_NAMED - len(names)])
    total = len(unmarked) + len(marked)
    rest = f" and {total - len(names):,} more" if total > len(names) else ""
    return f"{counted(total, 'file')}: {', '.join(names)}{rest}"
