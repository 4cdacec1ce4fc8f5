"""Reading records that are older than `Step.left_out`. No other code parses a record's prose.

The sentences here are the ones on disk, and must not follow changes to the wording of new records.
"""

import re
from collections.abc import Iterator
from typing import get_args

import msgspec

from hutch.core.records import ChangeKind, LeftOut, LeftOutReason, Step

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
_MASKED_CHANGE = re.compile(rb'"change":"([a-z]{0,8}\*[a-z*]{2,24})"')
_GAP = re.compile(r"\n\[\.\.\. ([0-9][0-9,]{0,20}) bytes dropped \.\.\.\]\n")
_SHORTEST_CUT_OUTPUT = 2048  # 8 KiB were kept, and a character takes at most four bytes.
_LONGEST_NOTE = 1 << 17  # More than six paths can take. A pulled record may hold anything.


def decode_legacy_step(data: bytes) -> Step:
    """Decode a record, and set `left_out` and `output_dropped` from what its text says."""
    try:
        step = msgspec.json.decode(data, type=Step)
    except msgspec.ValidationError:
        step = msgspec.json.decode(_MASKED_CHANGE.sub(_unmask_change, data), type=Step)
    notes = (note for note in step.notes if note.startswith(_PREFIX) and len(note) < _LONGEST_NOTE)
    step.left_out = [each for note in notes for each in _parse(note.removeprefix(_PREFIX), step)]
    if len(step.output) >= _SHORTEST_CUT_OUTPUT and (gap := _GAP.search(step.output)):
        step.output_dropped = int(gap[1].replace(",", ""))
    return step


def _unmask_change(found: re.Match[bytes]) -> bytes:
    """A secret such as `del` was also masked in `FileChange.change`."""
    pattern = re.sub(r"\*+", ".+", found[1].decode())
    kinds = [kind for kind in get_args(ChangeKind) if re.fullmatch(pattern, kind)]
    return b'"change":"%b"' % (kinds[0] if len(kinds) == 1 else "modified").encode()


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
