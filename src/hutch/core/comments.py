"""Comments on lines, as they are sent, recorded and read to an agent."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Literal

from msgspec import Struct

from hutch.core.diffs import changed_ranges
from hutch.core.text import counted, one_line

Side = Literal["old", "new"]

MAX_COMMENTS = 200
MAX_TEXT = 10_000
_MAX_QUOTED_LINES = 20
_WIDEST = 300


class Comment(Struct, frozen=True):
    path: str
    """Relative to the repository's root."""
    line: int
    text: str
    end_line: int | None = None
    """The last line, if it is about several."""
    side: Side = "new"
    """`old` is for lines of the file as it was before the change, such as removed ones."""
    quote: str | None = None
    """The lines as they were shown. If it is left out, they are taken from the snapshot."""


def shortened_quote(quote: str) -> str:
    lines = quote.split("\n")
    kept = [each if len(each) <= _WIDEST else each[: _WIDEST - 1] + "…" for each in lines]
    if len(kept) > _MAX_QUOTED_LINES:
        kept[_MAX_QUOTED_LINES - 2 : -1] = ["…"]
    return "\n".join(kept)


def comments_text(
    comments: Sequence[Comment], message: str, remark_on: Callable[[Comment], str] = lambda _: ""
) -> str:
    """`remark_on` says what has become of a comment's lines, if anything."""
    parts = [message or f"Please address {counted(len(comments), 'comment')} on your changes."]
    for each in comments:
        place = f"{one_line(each.path)}:{each.line}" + f"-{each.end_line}" * bool(each.end_line)
        remark = "in the file before your changes" if each.side == "old" else remark_on(each)
        quoted = (f"> {line}" for line in (each.quote or "").split("\n"))
        parts.append("\n".join([place + f" ({remark})" * bool(remark), *quoted, each.text]))
    return "\n\n".join(parts)


def whereabouts(comment: Comment, shown: list[str], now: list[str] | None) -> str:
    """What has become of a comment's lines between two versions of its file, if anything."""
    if now is None:
        return "that file is no longer there"
    start, count = comment.line - 1, (comment.end_line or comment.line) - comment.line + 1
    head = (comment.quote or "").partition("\n")[0][: _WIDEST - 1]

    def is_at(lines: list[str], at: int) -> bool:
        if not (at < len(lines) and lines[at].startswith(head)):
            return False
        return shortened_quote("\n".join(lines[at : at + count])) == comment.quote

    def search(lines: list[str]) -> list[int]:
        return list(islice((at for at in range(len(lines)) if is_at(lines, at)), 2))

    # The diff tells apart lines that occur many times. A draft may predate the shown version.
    ranges = changed_ranges(shown, now) if is_at(shown, start) else None
    if ranges is not None and not any(a < start + count and start < b for a, b, _, _ in ranges):
        places = [start + sum(d - c - (b - a) for a, b, c, d in ranges if b <= start)]
    elif ranges is None and is_at(now, start):
        places = [start]
    else:
        places = search(now) if len(search(shown)) <= 1 else []
    if len(places) != 1:
        return "as it was then; it has changed since"
    return "" if places == [start] else f"now at line {places[0] + 1}"
