"""One file's change as the page draws it. What is too large to read is summed up."""

import base64
from collections.abc import Sequence

from msgspec import Struct

from hutch.core.autorun import autorun_files
from hutch.core.comments import Side
from hutch.core.file_views import view_of
from hutch.core.hunks import Hunk, Line, LineKind, line_of, split_lines
from hutch.core.text import counted, size_text
from hutch.errors import TooLarge
from hutch.review.colours import Colours
from hutch.review.spans import Ranges, Span, changed_words, spans_of
from hutch.sdk.diffs import Diff
from hutch.sdk.file_pairs import FilePair, contents_of, hunks_of

_LINES_AT_ONCE = 1500
_MOST_LINES = 20_000
_LONGEST_LINE = 5000
_START_OF_LINE = 200
_MOST_LEXED = 200_000
_MOST_PIXELS = 50_000_000
_SIDES: tuple[Side, Side] = ("old", "new")


class DrawnLine(Struct, frozen=True, omit_defaults=True):
    kind: LineKind
    old: int | None
    new: int | None
    spans: list[Span]
    remark: str = ""


class DrawnHunk(Struct, frozen=True):
    id: str
    header: str
    lines: list[DrawnLine]
    parts: list[str]
    """An id for each run of changed lines, if these can be taken separately."""


class Picture(Struct, frozen=True):
    side: Side
    url: str
    """A `data:` URL, which has no origin, so that an SVG file can never run as the page."""
    caption: str


class FileDiff(Struct, kw_only=True):
    hunks: list[DrawnHunk] = []
    pictures: list[Picture] = []
    summary: str = ""
    """Stands for the hunks, if they are left out."""
    can_draw: bool = False
    """Whether they would be given if asked for."""
    length: int = 0
    """How many lines of the new file `whole_file` gives."""
    is_crlf: bool = False
    autorun: str | None = None


def file_diff(diff: Diff, pair: FilePair, colours: Colours, *, is_asked_for: bool) -> FileDiff:
    hunks = hunks_of(diff, pair)
    lines = [line for hunk in hunks for line in hunk.lines]
    drawn = FileDiff(autorun=autorun_files([pair.path]).get(pair.path))
    if len(lines) > (_MOST_LINES if is_asked_for else _LINES_AT_ONCE):
        drawn.summary = f"A large change: {counted(len(lines), 'line')}."
        drawn.can_draw = len(lines) <= _MOST_LINES
        return drawn
    is_svg = bool(lines) and pair.path.lower().endswith(".svg")
    if is_svg or any(hunk.kind == "binary" for hunk in hunks):
        drawn.pictures = _pictures(diff, pair, is_svg)
    letters = {}
    if lines:
        files = {side: contents_of(diff, pair, side) for side in _SIDES}
        letters = _letters(pair.path, files, lines, colours)
        length = len(split_lines(files["new"]))
        drawn.length = length if length <= _MOST_LINES else 0
        drawn.is_crlf = all(line.ending != "\n" for line in lines) and any(
            line.ending for line in lines
        )
    words = changed_words(lines)
    for hunk in hunks:
        shown = [
            _drawn(line, letters.get(line, ""), words.get(line, []), drawn.is_crlf)
            for line in hunk.lines
        ]
        drawn.hunks.append(DrawnHunk(hunk.id, hunk.header[:_START_OF_LINE], shown, _parts(hunk)))
    return drawn


def whole_file(diff: Diff, pair: FilePair, colours: Colours) -> list[DrawnLine]:
    """The new file, for the lines between the hunks."""
    is_large = any(hunk.kind == "large" for hunk in hunks_of(diff, pair))
    if (
        is_large
        or len(raw := split_lines(contents := contents_of(diff, pair, "new"))) > _MOST_LINES
    ):
        raise TooLarge(f"{pair.path} is too large to show whole")
    lines = [line_of("context", each, None, number) for number, each in enumerate(raw, 1)]
    letters = _letters(pair.path, {"old": b"", "new": contents}, lines, colours)
    return [_drawn(line, letters.get(line, ""), [], is_crlf=True) for line in lines]


def _parts(hunk: Hunk) -> list[str]:
    return [part.id for part in hunk.split()] if hunk.can_split else []


def _drawn(line: Line, letters: str, changed: Ranges, is_crlf: bool) -> DrawnLine:
    text, remark = line.text, "" if line.ending else "No newline at the end"
    if len(text) > _LONGEST_LINE:
        text, remark = text[:_START_OF_LINE], f"… a line of {size_text(len(text.encode()))}"
    elif line.ending == "\r\n" and not is_crlf:
        remark = "CRLF"
    return DrawnLine(line.kind, line.old, line.new, spans_of(text, letters, changed), remark)


def _letters(
    path: str, files: dict[Side, bytes], lines: Sequence[Line], colours: Colours
) -> dict[Line, str]:
    """A lexer starts at the top of the file if that is near, to know what a hunk is inside of."""
    numbered: list[dict[int, Line]] = [
        {line.old: line for line in lines if line.old and not line.new},
        {line.new: line for line in lines if line.new},
    ]
    sources = []
    for side, shown in zip(_SIDES, numbered, strict=True):
        above = split_lines(files[side])[: max(shown, default=0)]
        source = {}
        if sum(map(len, above)) <= _MOST_LEXED:
            source = {n: line_of("context", raw, n, n).text for n, raw in enumerate(above, 1)}
        source |= {number: line.text for number, line in shown.items()}
        sources.append({n: it if len(it) <= _LONGEST_LINE else "" for n, it in source.items()})
    texts = ["".join(f"{text}\n" for text in source.values()) for source in sources]
    found = {}
    for shown, source, letters in zip(numbered, sources, colours.letters(path, texts), strict=True):
        start = 0
        for number, text in source.items():
            if number in shown:
                found[shown[number]] = letters[start : start + len(text)]
            start += len(text) + 1
    return found


def _pictures(diff: Diff, pair: FilePair, is_svg: bool) -> list[Picture]:
    found = []
    for side in _SIDES:
        view = view_of(pair.path, contents_of(diff, pair, side))
        width, height = view.pixels or (0, 0)
        if view.data and (is_svg or 0 < width * height <= _MOST_PIXELS):
            media_type = "image/svg+xml" if is_svg else view.media_type
            url = f"data:{media_type};base64,{base64.b64encode(view.data).decode()}"
            caption = f"{width} by {height}, " * bool(width) + size_text(len(view.data))
            found.append(Picture(side, url, caption))
    return found
