"""Differences between texts, for a person or for an editor's search-and-replace tool."""

import re
from difflib import SequenceMatcher

from msgspec import Struct

from hutch.core.text import printable

_BOLD, _RED, _GREEN, _CYAN = "1", "31", "32", "36"
_STAT_BAR = re.compile(r"(?<=\d )(\+*)(-*)$")
_MAX_COMPARED_LINES = 5000


class Edit(Struct, frozen=True):
    search: str
    replace: str


def edits_between(old: str, new: str) -> list[Edit]:
    """Made in order, they turn `old` into `new`; each search then matches exactly once."""
    before, after = old.splitlines(keepends=True), new.splitlines(keepends=True)
    edits, lines = [], list(before)
    for start, end, new_start, new_end in changed_ranges(before, after):
        # The lines above are already edited, so positions in the new text apply.
        start, end = new_start, new_start + end - start
        text, context = "".join(lines), 0
        while True:
            above, below = lines[max(start - context, 0) : start], lines[end : end + context]
            search = "".join([*above, *lines[start:end], *below])
            if search == text or (search.strip() and text.find(search) == text.rfind(search)):
                break
            context = max(1, context * 2)
        edits.append(Edit(search, "".join([*above, *after[new_start:new_end], *below])))
        lines[start:end] = after[new_start:new_end]
    return edits


def changed_ranges(before: list[str], after: list[str]) -> list[tuple[int, int, int, int]]:
    shortest = min(len(before), len(after))
    top = next((n for n in range(shortest) if before[n] != after[n]), shortest)
    bottom = next((n for n in range(shortest - top) if before[~n] != after[~n]), shortest - top)
    old, new = before[top : len(before) - bottom], after[top : len(after) - bottom]
    # The comparison takes quadratic time at worst.
    if max(len(old), len(new)) > _MAX_COMPARED_LINES:
        return [(top, top + len(old), top, top + len(new))]
    return [
        (top + a, top + b, top + c, top + d)
        for tag, a, b, c, d in SequenceMatcher(None, old, new).get_opcodes()
        if tag != "equal"
    ]


def coloured(diff: str) -> str:
    """Git's diff or diffstat in colour. These are the only escape sequences in the result."""
    lines, section = [], "stat"
    for line in printable(diff).split("\n"):
        if line.startswith(("diff ", "@@")):
            section = "header" if line.startswith("diff ") else "hunk"
        if section == "stat":
            line = _STAT_BAR.sub(
                lambda bar: _in_colour(bar[1], _GREEN) + _in_colour(bar[2], _RED), line
            )
        elif section == "header":
            line = _in_colour(line, _BOLD)
        elif colour := {"+": _GREEN, "-": _RED, "@": _CYAN}.get(line[:1]):
            line = _in_colour(line, colour)
        lines.append(line)
    return "\n".join(lines)


def _in_colour(text: str, colour: str) -> str:
    return f"\x1b[{colour}m{text}\x1b[0m" if text else ""
