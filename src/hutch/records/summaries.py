"""A step's facts in a few words each, for the log, the report and a pull request."""

import posixpath
from collections import Counter
from collections.abc import Iterable, Sequence

from hutch.core.records import FileChange, NetworkAttempt, Process, Step
from hutch.core.text import counted, size_text

MARKS = {"added": "A", "modified": "M", "deleted": "D"}
_ENDINGS = {
    "timeout": "timed out",
    "cancel": "cancelled",
    "memory": "out of memory",
    "disk": "out of disk",
    "budget": "over budget",
}


def has_failed(step: Step) -> bool:
    return step.ended_by != "stop" and bool(step.exit_code or step.ended_by)


def headline(step: Step) -> str:
    if step.command and step.argv is not None and step.kind in ("command", "background"):
        return f"$ {step.command}" + (" &" if step.kind == "background" else "")
    if "ended" in step.details:
        return f"{'stopped' if step.ended_by == 'stop' else 'ended'}: {step.command}"
    if step.command:
        return step.command
    if step.model:
        return f"{step.kind} {step.model.name or ''}".rstrip()
    return f"{step.kind} {step.details.get('title', '')}".rstrip()


def who(step: Step) -> str:
    return f"{step.actor} {step.actor_name or ''}".strip()


def byline(step: Step) -> str:
    """Who, when, at what cost, and in which commit."""
    commit = [f"commit {step.commit[:8]}"] if step.commit else []
    moment = f"{step.started.astimezone():%Y-%m-%d %H:%M:%S}"
    return " · ".join([who(step), moment, *_costs(step), *commit])


def outcome(step: Step) -> str:
    """How a command ended; empty for a step without a status."""
    status = "" if step.exit_code is None else f"exit code {step.exit_code}"
    ending = _ENDINGS.get(step.ended_by or "", step.ended_by)
    return ", ".join(part for part in (ending, status) if part)


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def total(step: Step, field: str) -> int:
    """How many entries a list of the record stands for, with those that were not kept."""
    return len(getattr(step, field)) + step.omitted.get(field, 0)


def omissions(step: Step) -> list[str]:
    return [
        f"{name.replace('_', ' ')}: {size_text(n) if name.startswith('std') else f'{n:,}'}"
        " more than the record keeps"
        for name, n in step.omitted.items()
        if n
    ]


def places(changes: Sequence[FileChange], most: int = 6) -> str:
    """Where files changed: `/usr/lib (310), /etc (4)`."""
    return _tally(("/".join(posixpath.dirname(c.path).split("/")[:3]) for c in changes), most)


def programs(processes: Sequence[Process], most: int = 12) -> str:
    return _tally((posixpath.basename(each.argv[0]) for each in processes if each.argv), most)


def hosts(attempts: Iterable[NetworkAttempt], *, allowed: bool) -> list[str]:
    """Each `host:port` once, in order of first use."""
    return list(dict.fromkeys(address(each) for each in attempts if each.allowed == allowed))


def address(attempt: NetworkAttempt) -> str:
    return f"{attempt.host}:{attempt.port}" if attempt.port else attempt.host


def attempt_text(attempt: NetworkAttempt) -> str:
    text = f"{attempt.method or ''} {address(attempt)}{attempt.path or ''}".lstrip()
    times = f" ({counted(attempt.count, 'time')})" if attempt.count > 1 else ""
    return text + times + (f": {attempt.reason}" if attempt.reason else "")


def some(names: Sequence[str], most: int) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def _costs(step: Step) -> list[str]:
    found = [duration(step.seconds)] if step.seconds else []
    if step.peak_memory:
        found.append(size_text(step.peak_memory))
    if step.model and (step.model.input_tokens or step.model.output_tokens):
        found.append(f"{step.model.input_tokens:,} tokens in, {step.model.output_tokens:,} out")
    if step.model and step.model.usd:
        found.append(f"${step.model.usd:.4f}")
    return found


def _tally(names: Iterable[str], most: int) -> str:
    ranked = Counter(names).most_common()
    return some([f"{name} ({n:,})" if n > 1 else name for name, n in ranked], most)
