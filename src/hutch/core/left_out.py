"""The notes that tell people what a step left out of git."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from hutch.core.records import LeftOut, LeftOutReason

PATHS_PER_NOTE = 5

_PREFIX = "Left out of git: "
_REASONS = {
    LeftOutReason.RESERVED_NAME: "git reserves the name",
    LeftOutReason.IN_SUBMODULE: "inside the submodule {}",
    LeftOutReason.PROTECTED: "the path is hidden or read-only",
    LeftOutReason.TOO_LARGE: "larger than {}",
    LeftOutReason.WRONG_ENCODING: "not {}, which .gitattributes asks for",
    LeftOutReason.SECRET: "contains a secret",
}


def left_out_notes(left_out: Iterable[LeftOut]) -> list[str]:
    """One sentence for each reason, which names the first few paths and counts the rest."""
    return [_PREFIX + each for each in paths_by_reason(left_out)]


def paths_by_reason(left_out: Iterable[LeftOut]) -> list[str]:
    """Such as `a, b and 3 more (contains a secret)`."""
    groups: dict[str, list[LeftOut]] = defaultdict(list)
    for each in left_out:
        reason = _REASONS.get(each.reason, "{}").format(each.detail)
        groups[reason or each.reason].append(each)
    notes = []
    for reason, group in groups.items():
        paths = [each.path for each in group[:PATHS_PER_NOTE]]
        more = sum(1 + each.unlisted for each in group) - len(paths)
        rest = f" and {more:,} more" if more else ""
        notes.append(f"{', '.join(paths)}{rest} ({reason})")
    return notes


def left_out_notes_by_step(by_step: Mapping[int, Iterable[LeftOut]]) -> list[str]:
    """The notes of several steps. One that repeats is given once, with its latest step."""
    latest = {note: step for step, left_out in by_step.items() for note in left_out_notes(left_out)}
    return [f"Step {step}: {note}" for note, step in latest.items()]
