"""Replacing one occurrence of a text in a file."""

import hashlib
from collections.abc import Iterator
from itertools import islice

from hutch.errors import InvalidInput, NotFound

_MOST_SHOWN = 20
_CONTEXT = 3


def edited(path: str, contents: bytes, search: str, replace: str, which: str | None) -> bytes:
    if not search:
        raise InvalidInput("the text to search for is empty", hint="To replace a file, write it.")
    old, new = search.encode(), replace.encode()
    # A model writes plain newlines, whatever the file has.
    if old not in contents and b"\r" not in old and b"\r\n" in contents:
        old, new = old.replace(b"\n", b"\r\n"), new.replace(b"\n", b"\r\n")
    starts = list(islice(_occurrences(contents, old), 10_000))
    if not starts:
        raise NotFound(
            f"the search text was not found in {path}",
            hint="Read the file, and copy the text exactly, with its white space.",
        )
    matches = {_match_id(path, search, replace, n): start for n, start in enumerate(starts)}
    start = starts[0] if len(starts) == 1 else matches.get(which or "")
    if start is None:
        shown = [
            f"Match {number} (ID: {id}):\n{_around(contents, start)}"
            for number, (id, start) in enumerate(islice(matches.items(), _MOST_SHOWN), 1)
        ]
        problem = f"no match has the ID {which!r}; " if which else ""
        raise InvalidInput(
            f"{problem}the search text appears {len(starts)} times in {path}\n\n"
            + "\n".join(shown),
            hint="Give one ID as `which_match`, or a longer search text.",
        )
    return contents[:start] + new + contents[start + len(old) :]


def _occurrences(contents: bytes, text: bytes) -> Iterator[int]:
    start = -1
    while (start := contents.find(text, start + 1)) >= 0:
        yield start


def _match_id(path: str, search: str, replace: str, index: int) -> str:
    key = f"{path}:{search}:{replace}:{index}".encode(errors="surrogateescape")
    return hashlib.sha256(key).hexdigest()[:8]


def _around(contents: bytes, start: int) -> str:
    lines, hit = contents.split(b"\n"), contents.count(b"\n", 0, start)
    return "".join(
        f"{'>' if n == hit else ' '} {n + 1:4} | {lines[n][:200].decode(errors='replace')}\n"
        for n in range(max(0, hit - _CONTEXT), min(len(lines), hit + _CONTEXT + 1))
    )
