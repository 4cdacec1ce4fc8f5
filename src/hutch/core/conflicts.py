"""Naming the files that are in conflict."""

from collections.abc import Sequence

from hutch.core.text import counted, one_line

_MOST_NAMED = 20


def conflict_list(unmarked: Sequence[str], marked: Sequence[str]) -> str:
    """Files without markers come first, since no search finds them."""
    names = [f"{one_line(path, 200)} (no markers)" for path in unmarked[:_MOST_NAMED]]
    names += (one_line(path, 200) for path in marked[: _MOST_NAMED - len(names)])
    total = len(unmarked) + len(marked)
    rest = f" and {total - len(names):,} more" if total > len(names) else ""
    return f"{counted(total, 'file')}: {', '.join(names)}{rest}"
