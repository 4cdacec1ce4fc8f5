"""Replacing text in a file, and leaving every other byte as it is."""

import hashlib
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec import Struct

from hutch.core.file_views import UTF16_HINT, UTF16_MARKS, is_utf8
from hutch.core.text import path_from_text, size_text
from hutch.errors import Error, InvalidInput, NotFound

LARGEST_FILE = 64 << 20

_MOST_SHOWN = 20
_MOST_COUNTED = 10_000
_MOST_REPLACED = 1_000_000
_CONTEXT = 3
_BARE_NEWLINE = re.compile(rb"(?<!\r)\n")

Span = tuple[int, int]


class Edit(Struct, frozen=True, forbid_unknown_fields=True):
    """One replacement. A newline in either text stands for the line end that the file has there."""

    search: str
    replace: str
    replace_all: bool = False
    which_match: str | None = None
    """With several matches: one of the ids that the error gave."""


def edited(path: str, contents: bytes, edits: Sequence[Edit]) -> bytes:
    """Each edit sees the result of those before it."""
    if not edits:
        raise InvalidInput("there is no edit to make")
    if contents.startswith(UTF16_MARKS):
        raise InvalidInput(
            f"{path} starts with UTF-16's byte order mark, and cannot be edited", hint=UTF16_HINT
        )
    for number, edit in enumerate(edits, 1):
        try:
            contents = _apply(path, contents, edit)
        except Error as error:
            if len(edits) == 1:
                raise
            message = f"edit {number} of {len(edits)} failed, so none was made: {error.message}"
            raise type(error)(message, hint=error.hint) from None
    return contents


def _apply(path: str, contents: bytes, edit: Edit) -> bytes:
    if not edit.search:
        raise InvalidInput("the text to search for is empty", hint="To replace a file, write it.")
    if edit.replace_all and edit.which_match:
        raise InvalidInput("`replace_all` and `which_match` do not go together")
    old, new = _as_bytes(path, contents, edit)
    spans = _choose(path, contents, edit, old)
    if len(contents) + len(spans) * (len(new) - len(old)) > LARGEST_FILE:
        raise InvalidInput(
            f"{path} would be larger than {size_text(LARGEST_FILE)}",
            hint="Change it with a command.",
        )
    # An edit that changes nothing but line ends means them as they are written.
    is_literal = b"\r\n" not in contents or old.replace(b"\r", b"") == new.replace(b"\r", b"")
    result, done, line_end = bytearray(), 0, -1
    for start, end in spans:
        result += contents[done:start]
        done = end
        if is_literal and old != new:
            result += new
            continue
        if line_end < start:
            line_end = contents.find(b"\n", start) % (len(contents) + 1)
            nearest = line_end if line_end < len(contents) else contents.rfind(b"\n")
        ending = b"\r\n" if nearest > 0 and contents[nearest - 1] == ord("\r") else b"\n"
        result += _with_line_ends(contents[start:end], new, ending)
    return bytes(result + contents[done:])


def _as_bytes(path: str, contents: bytes, edit: Edit) -> tuple[bytes, bytes]:
    old, new = edit.search.encode(), edit.replace.encode()
    if is_utf8(contents):
        return old, new
    valid = contents.decode(errors="ignore").encode()
    characters = len(valid.decode()) - len(valid.decode("ascii", errors="ignore"))
    added = {each for each in edit.replace if not each.isascii()} - set(edit.search)
    if added and characters < len(contents) - len(valid):
        raise InvalidInput(
            f"{path} is not UTF-8, so writing {min(added)!r} would mix two encodings",
            hint="Write its bytes in the file's encoding as \\xNN, or convert the file with iconv.",
        )
    exact_old, exact_new = (
        path_from_text(text).encode(errors="surrogateescape")
        for text in (edit.search, edit.replace)
    )
    # Source code may spell `\xNN` itself.
    is_spelled = exact_old != old and next(_spans(contents, old), None)
    return (old, new) if is_spelled else (exact_old, exact_new)


def _choose(path: str, contents: bytes, edit: Edit, old: bytes) -> list[Span]:
    most = _MOST_REPLACED + 1 if edit.replace_all else _MOST_COUNTED
    spans = list(islice(_spans(contents, old, overlapping=not edit.replace_all), most))
    if not spans:
        hint = "Read the file, and copy the text exactly, with its white space."
        if not is_utf8(contents):
            hint += " The file is not UTF-8: write each byte that is not ASCII as \\xNN."
        raise NotFound(f"the search text was not found in {path}", hint=hint)
    if len(spans) > _MOST_REPLACED:
        raise InvalidInput(
            f"the search text appears more than {_MOST_REPLACED:,} times in {path}",
            hint="Change it with a command.",
        )
    if edit.replace_all or len(spans) == 1:
        return spans
    matches = {_match_id(path, edit, index): span for index, span in enumerate(spans)}
    if edit.which_match in matches:
        return [matches[edit.which_match]]
    lines = contents.split(b"\n")
    shown = [
        f"Match {number} (ID: {id}):\n" + _around(lines, contents.count(b"\n", 0, start))
        for number, (id, (start, _)) in enumerate(islice(matches.items(), _MOST_SHOWN), 1)
    ]
    problem = f"no match has the ID {edit.which_match!r}; " if edit.which_match else ""
    raise InvalidInput(
        f"{problem}the search text appears {len(spans)} times in {path}\n\n" + "\n".join(shown),
        hint="Give one ID as `which_match`, a longer search text, or `replace_all`.",
    )


def _spans(contents: bytes, text: bytes, *, overlapping: bool = False) -> Iterator[Span]:
    """A text without a carriage return matches whichever line ends the file has."""
    dropped: list[int] = []
    if b"\n" in text and b"\r" not in text:
        pairs = re.finditer(rb"\r\n", contents)
        dropped = [pair.start() - count for count, pair in enumerate(pairs)]
        contents = contents.replace(b"\r\n", b"\n")
    start = contents.find(text)
    while start >= 0:
        end = start + len(text)
        yield start + bisect_left(dropped, start), end + bisect_left(dropped, end)
        start = contents.find(text, start + 1 if overlapping else end)


def _with_line_ends(old: bytes, new: bytes, ending: bytes) -> bytes:
    """Lines at either end that the edit repeats keep their own ends, which may be mixed."""
    before, after = old.splitlines(keepends=True), new.splitlines(keepends=True)
    head = _count_same(before, after)
    tail = _count_same(before[head:][::-1], after[head:][::-1])
    changed = _BARE_NEWLINE.sub(ending, b"".join(after[head : len(after) - tail]))
    return b"".join([*before[:head], changed, *before[len(before) - tail :]])


def _count_same(before: list[bytes], after: list[bytes]) -> int:
    for count, (old, new) in enumerate(zip(before, after, strict=False)):
        if new not in (old, old.replace(b"\r\n", b"\n")):
            return count
    return min(len(before), len(after))


def _match_id(path: str, edit: Edit, index: int) -> str:
    key = f"{path}:{edit.search}:{edit.replace}:{index}".encode(errors="surrogateescape")
    return hashlib.sha256(key).hexdigest()[:8]


def _around(lines: list[bytes], hit: int) -> str:
    def shown(line: bytes) -> str:
        return line[:200].removesuffix(b"\r").decode(errors="backslashreplace")

    return "".join(
        f"{'>' if n == hit else ' '} {n + 1:4} | {shown(lines[n])}\n"
        for n in range(max(0, hit - _CONTEXT), min(len(lines), hit + _CONTEXT + 1))
    )
