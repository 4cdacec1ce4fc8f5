"""A file's change as hunks, and the file that results from only some of them."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO
from itertools import groupby
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

LineKind = Literal["context", "added", "removed"]
HunkKind = Literal["lines", "mode", "binary", "large"]

_SIGNS: dict[LineKind, str] = {"context": " ", "added": "+", "removed": "-"}


class Line(Struct, frozen=True):
    kind: LineKind
    text: str
    """Without its ending. Bytes that are not UTF-8 are written `\\xNN`."""
    old: int | None
    """Its number in the old file, from 1."""
    new: int | None
    ending: str
    """`\\n`, `\\r\\n`, or nothing at the end of a file without a final newline."""


class Hunk(Struct, frozen=True, kw_only=True):
    """A part of a file's change that can be applied by itself."""

    id: str = ""
    """Made from the path and the lines, so it is the same in every snapshot that has the hunk."""
    path: str = ""
    kind: HunkKind = "lines"
    """Only `lines` has lines. `binary` and `large` stand for all of the file's contents."""
    old_start: int = 0
    """The four numbers are those of git's header."""
    old_count: int = 0
    new_start: int = 0
    new_count: int = 0
    heading: str = ""
    """The function that the lines are in, or a description of a change that has no lines."""
    lines: list[Line] = []
    old_size: int | None = None
    """Of the whole file, in bytes. None if it does not exist."""
    new_size: int | None = None
    can_split: bool = False

    @property
    def header(self) -> str:
        if not self.lines:
            return self.heading
        ranges = f"-{self.old_start},{self.old_count} +{self.new_start},{self.new_count}"
        return f"@@ {ranges} @@ {self.heading}".rstrip()

    def text(self) -> str:
        """The header and the lines, as in a unified diff."""
        lines = (
            _SIGNS[line.kind] + line.text + (line.ending or "\n\\ No newline at end of file\n")
            for line in self.lines
        )
        return f"{self.header}\n{''.join(lines)}"

    def split(self) -> "list[Hunk]":
        """A hunk for each run of changed lines. Neighbours share the lines between them."""
        if not self.can_split:
            return [self]
        runs = [list(run) for _, run in groupby(self.lines, _is_changed)]
        parts: list[Hunk] = []
        for at, run in enumerate(runs):
            if _is_changed(run[0]):
                lines = [line for each in runs[max(at - 1, 0) : at + 2] for line in each]
                numbers = _numbers(lines)
                name = f"{self.id}.{len(parts) + 1}"
                parts.append(replace(self, id=name, lines=lines, can_split=False, **numbers))
        return parts


class Replacement(NamedTuple):
    """Lines of the new file in place of lines of the old one. They count from 0, ends excluded."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def split_lines(contents: bytes) -> list[bytes]:
    """As git does: only a line feed ends a line."""
    return BytesIO(contents).readlines()


def line_of(kind: LineKind, raw: bytes, old: int | None, new: int | None) -> Line:
    ending = "\r\n" if raw.endswith(b"\r\n") else "\n" if raw.endswith(b"\n") else ""
    text = raw[: len(raw) - len(ending)].decode(errors="backslashreplace")
    return Line(kind, text, old, new, ending)


def whole_hunk(old: bytes, new: bytes, heading: str) -> Hunk:
    """All of the old lines go, and all of the new ones come."""
    lines = [line_of("removed", raw, n, None) for n, raw in enumerate(split_lines(old), 1)]
    lines += [line_of("added", raw, None, n) for n, raw in enumerate(split_lines(new), 1)]
    return replace(Hunk(heading=heading, lines=lines), **_numbers(lines))


def file_id(path: str) -> str:
    """The start of the id of each of the file's hunks, up to a dash."""
    return _digest(os.fsencode(path))


def hunk_ids(path: str, hunks: Sequence[Hunk], versions: str) -> list[str]:
    """`versions` tells apart the changes that have no lines to show for it."""
    bodies = [each.text().partition("\n")[2] or each.heading + versions for each in hunks]
    counts = Counter(bodies)
    return [
        f"{file_id(path)}-{_digest((body + hunk.header * (counts[body] > 1)).encode())}"
        for hunk, body in zip(hunks, bodies, strict=True)
    ]


def replacements(hunk: Hunk) -> Iterator[Replacement]:
    # Git numbers an empty range by the line before it.
    old, new = hunk.old_start - bool(hunk.old_count), hunk.new_start - bool(hunk.new_count)
    for is_changed, run in groupby(hunk.lines, _is_changed):
        numbers = _numbers(list(run))
        old_end, new_end = old + numbers["old_count"], new + numbers["new_count"]
        if is_changed:
            yield Replacement(old, old_end, new, new_end)
        old, new = old_end, new_end


def partly_changed(old: bytes, new: bytes, chosen: Iterable[Replacement]) -> bytes:
    before, after, result, at = split_lines(old), split_lines(new), [], 0
    for each in sorted(set(chosen)):
        result += before[at : each.old_start] + after[each.new_start : each.new_end]
        at = each.old_end
    return b"".join(result + before[at:])


def _is_changed(line: Line) -> bool:
    return line.kind != "context"


def _numbers(lines: Sequence[Line]) -> dict[str, int]:
    old, new = [each.old for each in lines if each.old], [each.new for each in lines if each.new]
    return {
        "old_start": min(old, default=0),
        "old_count": len(old),
        "new_start": min(new, default=0),
        "new_count": len(new),
    }


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()
