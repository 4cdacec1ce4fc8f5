"""Cutting a line into spans of one colour, with the words that changed marked."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby

from hutch.core.hunks import Line

Span = tuple[str, str]
"""Text, and the letter of its colour. The letter is a capital where the words changed."""
Ranges = list[tuple[int, int]]

_RUN = re.compile(r"(.)\1*")
_WORD = re.compile(r"\w+|\s+|.")
_LONGEST_COMPARED = 300
_MOST_COMPARED = 200
_LEAST_SHARED = 0.5
"""Of the shorter line. With less, it is another line, and marks would only distract."""


def spans_of(text: str, letters: str, changed: Ranges) -> list[Span]:
    letters = letters[: len(text)].ljust(len(text), "p")
    for start, end in changed:
        letters = letters[:start] + letters[start:end].upper() + letters[end:]
    return [(text[run.start() : run.end()], run[1]) for run in _RUN.finditer(letters)]


def changed_words(lines: Sequence[Line]) -> dict[Line, Ranges]:
    """Each removed line is compared with the added one that is shown beside it."""
    found: dict[Line, Ranges] = {}
    for old, new in _pairs(lines):
        if (
            len(found) < 2 * _MOST_COMPARED
            and max(len(old.text), len(new.text)) < _LONGEST_COMPARED
        ):
            found[old], found[new] = _differences(old.text, new.text)
    return found


def _pairs(lines: Sequence[Line]) -> Iterator[tuple[Line, Line]]:
    for _, group in groupby(lines, lambda line: line.kind == "context"):
        run = list(group)
        removed, added = ([it for it in run if it.kind == kind] for kind in ("removed", "added"))
        yield from zip(removed, added, strict=False)


def _differences(old: str, new: str) -> tuple[Ranges, Ranges]:
    before, after = _WORD.findall(old), _WORD.findall(new)
    opcodes = SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    kept = "".join("".join(before[it[1] : it[2]]) for it in opcodes if it[0] == "equal")
    if len(kept.strip()) < _LEAST_SHARED * min(len(old.strip()), len(new.strip())):
        return [], []
    edits = [each for each in opcodes if each[0] != "equal"]

    def offsets(words: list[str], start: int, end: int) -> tuple[int, int]:
        return len("".join(words[:start])), len("".join(words[:end]))

    return [offsets(before, *it[1:3]) for it in edits], [offsets(after, *it[3:]) for it in edits]
