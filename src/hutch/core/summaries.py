"""Short descriptions of a step's parts, for the log, the report and a pull request."""

import posixpath
from collections import Counter
from collections.abc import Iterable, Sequence

from hutch.core.records import EndedBy, NetworkAttempt, Step, StepKind
from hutch.core.text import counted, size_text

MARKS = {"added": "A", "modified": "M", "deleted": "D"}
_ENDINGS = {
    EndedBy.TIMEOUT: "timed out",
    EndedBy.CANCEL: "cancelled",
    EndedBy.MEMORY: "out of memory",
    EndedBy.DISK: "out of disk",
    EndedBy.BUDGET: "over budget",
}


def has_failed(step: Step) -> bool:
    return step.ended_by != EndedBy.STOP and bool(step.exit_code or step.ended_by)


def headline(step: Step) -> str:
    """What the step did, such as `$ make` or `write a.txt`."""
    if (
        step.command
        and step.argv is not None
        and step.kind in (StepKind.COMMAND, StepKind.BACKGROUND)
    ):
        return f"$ {step.command}" + (" &" if step.kind == StepKind.BACKGROUND else "")
    if "ended" in step.details:
        return f"{'stopped' if step.ended_by == EndedBy.STOP else 'ended'}: {step.command}"
    if step.command:
        return step.command
    if step.model:
        return f"{step.kind} {step.model.name or ''}".rstrip()
    return f"{step.kind} {step.details.get('title', '')}".rstrip()


def actor_label(step: Step) -> str:
    return f"{step.actor} {step.actor_name or ''}".strip()


def byline(step: Step) -> str:
    """Who, when, at what cost, and in which commit."""
    commit = [f"commit {step.commit[:8]}"] if step.commit else []
    started = f"{step.started.astimezone():%Y-%m-%d %H:%M:%S}"
    return " · ".join([actor_label(step), started, *_costs(step), *commit])


def outcome(step: Step) -> str:
    """How a command ended; empty for a step without a status."""
    status = "" if step.exit_code is None else f"exit code {step.exit_code}"
    ending = step.ended_by and _ENDINGS.get(step.ended_by, step.ended_by)
    return ", ".join(part for part in (ending, status) if part)


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def total(step: Step, field: str) -> int:
    """How many entries a list of the record would have if it were not cut."""
    return len(getattr(step, field)) + step.omitted.get(field, 0)


def is_cut(step: Step, *fields: str) -> bool:
    """Whether one of these lists of the record lacks entries."""
    return any(step.omitted.get(field) for field in fields)


def omissions(step: Step) -> list[str]:
    """A note for each list or attachment that is cut."""
    return [
        f"{name.replace('_', ' ')}: {size_text(n) if name.startswith('std') else f'{n:,}'}"
        " more than the record keeps"
        for name, n in step.omitted.items()
        if n
    ]


def folder_counts(step: Step) -> str:
    """Where the other files changed: `/usr/lib (310), /etc (4)`."""
    folders = ("/".join(posixpath.dirname(each.path).split("/")[:3]) for each in step.other_files)
    return _tally(folders, 6, is_cut(step, "other_files"))


def program_counts(step: Step) -> str:
    """What ran: `cc (13), make`."""
    programs = (posixpath.basename(each.argv[0]) for each in step.processes if each.argv)
    return _tally(programs, 12, is_cut(step, "processes"))


def hosts(attempts: Iterable[NetworkAttempt], *, allowed: bool) -> list[str]:
    """Each `host:port` once, in order of first use."""
    return list(dict.fromkeys(address(each) for each in attempts if each.allowed == allowed))


def address(attempt: NetworkAttempt) -> str:
    return f"{attempt.host}:{attempt.port}" if attempt.port else attempt.host


def attempt_text(attempt: NetworkAttempt) -> str:
    text = f"{attempt.method or ''} {address(attempt)}{attempt.path or ''}".lstrip()
    times = f" ({counted(attempt.count, 'time')})" if attempt.count > 1 else ""
    return text + times + (f": {attempt.reason}" if attempt.reason else "")


def short_list(names: Sequence[str], most: int, *, is_partial: bool = False) -> str:
    """`a, b and 3 more`. With `is_partial`, `names` comes from a cut list and may lack some."""
    listed, more = ", ".join(names[:most]), len(names) - most
    if more > 0:
        return f"{listed} and {'at least ' if is_partial else ''}{more:,} more"
    return f"{listed} and maybe more" if is_partial and listed else listed


def _costs(step: Step) -> list[str]:
    found = [duration(step.seconds)] if step.seconds else []
    if step.peak_memory:
        found.append(f"{size_text(step.peak_memory)} peak memory")
    if step.model and (step.model.input_tokens or step.model.output_tokens):
        found.append(f"{step.model.input_tokens:,} tokens in, {step.model.output_tokens:,} out")
    if step.model and step.model.usd:
        found.append(f"${step.model.usd:.4f}")
    return found


def _tally(names: Iterable[str], most: int, is_partial: bool) -> str:
    plus = "+" if is_partial else ""
    counts = [
        f"{name} ({n:,}{plus})" if n > 1 else name for name, n in Counter(names).most_common()
    ]
    return short_list(counts, most, is_partial=is_partial)
