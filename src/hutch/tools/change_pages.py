"""An environment's changes as pages of valid JSON, for an editor that applies them itself."""

import base64
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from hutch.errors import InvalidInput
from hutch.sdk.changes import ChangedFile, Changes
from hutch.tools.descriptions import as_json
from hutch.tools.pages import PAGE_BYTES

Format = Literal["names", "whole", "diff", "edits"]
Entry = dict[str, Any]

_MAX_CHUNK = PAGE_BYTES * 4 // 5  # A multiple of 4, so that each chunk of base64 can be decoded.


def pages_of(changes: Changes, format: Format, paths: Sequence[str]) -> Iterator[dict[str, Any]]:
    files = [file for file in changes.files if not paths or _is_among(file.path, paths)]
    # Deletions first: a folder may take the place of a file.
    files.sort(key=lambda file: file.change != "deleted")
    diff = _diff(changes, files) if format == "diff" and files else ""
    page: list[Entry] = []
    size = 0
    for entry in (entry for file in files for entry in _entries(changes, file, format)):
        if page and size + _size(entry) > PAGE_BYTES:
            yield {"files": page}
            page, size = [], 0
        page.append(entry)
        size += _size(entry) + 1
    if diff and size + _size(diff) <= PAGE_BYTES:
        yield {"files": page, "diff": diff}
        return
    yield {"files": page}
    yield from ({"files": [], "diff": chunk} for chunk in _chunks(diff) if chunk)


def _is_among(path: str, paths: Sequence[str]) -> bool:
    return any(each == "." or f"{path}/".startswith(f"{each.rstrip('/')}/") for each in paths)


def _diff(changes: Changes, files: list[ChangedFile]) -> str:
    chosen = None if len(files) == len(changes.files) else [file.path for file in files]
    try:
        return changes.patch(chosen).decode()
    except UnicodeDecodeError:
        raise InvalidInput("the diff is not UTF-8 text", hint='Ask for format="whole".') from None


def _entries(changes: Changes, file: ChangedFile, format: Format) -> Iterator[Entry]:
    head: Entry = {"path": file.path, "change": file.change}
    flags = {
        "executable": file.is_executable,
        "link": file.is_link,
        "changed_by_user": file.changed_by_user,
    }
    head |= {name: True for name, is_set in flags.items() if is_set}
    if file.change == "deleted" or format in ("names", "diff"):
        yield head
        return
    for number, body in enumerate(_bodies(changes, file.path, format)):
        yield head | ({"continued": True} if number else {}) | body


def _bodies(changes: Changes, path: str, format: Format) -> list[Entry]:
    edits = changes.edits(path) if format == "edits" else None
    if edits is not None and all(_size(edit) <= _MAX_CHUNK for edit in edits):
        groups: list[list[object]] = [[]]
        for edit in edits:
            if groups[-1] and _size([*groups[-1], edit]) > _MAX_CHUNK:
                groups.append([])
            groups[-1].append(edit)
        return [{"edits": group} for group in groups]
    data = changes.read(path)
    text = data.decode(errors="replace")
    if b"\0" in data or text.encode() != data:
        return [{"base64": chunk} for chunk in _chunks(base64.b64encode(data).decode())]
    return [{"contents": chunk} for chunk in _chunks(text)]


def _chunks(text: str) -> Iterator[str]:
    """At least one, so that an empty file has its contents too."""
    start = 0
    while True:
        length = _MAX_CHUNK
        while _size(text[start : start + length]) > PAGE_BYTES * 9 // 10:
            length //= 2
        yield text[start : start + length]
        start += length
        if start >= len(text):
            return


def _size(value: object) -> int:
    return len(as_json(value).encode())
