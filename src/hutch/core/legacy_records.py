"""Reading records from before `Step.left_out`. This is the only code that parses a note.

The sentences here are those on disk, and must not follow changes to the wording of new notes.
"""

import re
from collections.abc import Iterator

from hutch.core.records import LeftOut, LeftOutReason, Step

_PREFIX = "Left out of git: "
_PATHS_PER_NOTE = 5
_REASONS = {
    LeftOutReason.RESERVED_NAME: r"git reserves the name()",
    LeftOutReason.PROTECTED: r"the path is hidden or read-only()",
    LeftOutReason.SECRET: r"contains a secret()",
    LeftOutReason.TOO_LARGE: r"larger than ([^()]*)",
    LeftOutReason.WRONG_ENCODING: r"not ([^()]*), which \.gitattributes asks for",
    LeftOutReason.IN_SUBMODULE: r"inside the submodule (.*)",
    LeftOutReason.UNKNOWN: r"(.*)",  # A masked secret can be any part of the sentence.
}
_LONGEST_NOTE = 1 << 17  # More than six paths can take. A pulled record may hold anything.


def left_out_from_notes(step: Step) -> list[LeftOut]:
    notes = (note for note in step.notes if note.startswith(_PREFIX) and len(note) < _LONGEST_NOTE)
    return [each for note in notes for each in _parse(note.removeprefix(_PREFIX), step)]


def _parse(text: str, step: Step) -> list[LeftOut]:
    """`text` reads `a, b, c, d, e and 7 more (reason)`."""
    if not text.endswith(")"):
        return []
    for reason, pattern in _REASONS.items():
        if found := re.fullmatch(rf"(.*) \({pattern}\)", text, re.DOTALL):
            listed, unlisted = _split_count(found[1])
            *first, last = _split_paths(listed, step)
            entries = [LeftOut(path, reason, found[2]) for path in first]
            return [*entries, LeftOut(last, reason, found[2], unlisted)]
    return []


def _split_count(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(.*) and ([0-9][0-9,]{0,20}) more", text, re.DOTALL)
    if found and found[1].count(", ") >= _PATHS_PER_NOTE - 1:
        return found[1], int(found[2].replace(",", ""))
    return text, 0


def _split_paths(text: str, step: Step) -> Iterator[str]:
    """A name can contain the separator. The step's other files tell which ones do."""
    whole = [each.path for each in step.other_files if ", " in each.path]
    pieces = text.split(", ", 100)
    while pieces:
        runs = (", ".join(pieces[:count]) for count in range(len(pieces), 1, -1))
        path = next((run for run in runs if any(p.endswith(f"/{run}") for p in whole)), pieces[0])
        yield path
        del pieces[: path.count(", ") + 1]
