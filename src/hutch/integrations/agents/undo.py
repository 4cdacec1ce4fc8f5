"""Taking a set-up out of a file: the old text comes back, with the user's later edits."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple, Self

import msgspec

from hutch.errors import ConfigError
from hutch.integrations.agents.settings import AppliedSetting
from hutch.util.files import write_atomically
from hutch.util.user_dirs import state_folder


class Change(NamedTuple):
    """A file's text without the set-up, and with it."""

    original: str
    written: str


class UndoRecord(msgspec.Struct):
    """What was done to one file, so that only that is undone."""

    existed: bool
    applied: list[AppliedSetting] = msgspec.field(name="made")
    texts: tuple[bytes, ...] = ()
    """The `Change`. Records of earlier releases have none."""

    @classmethod
    def of(cls, original: str | None, written: str, applied: list[AppliedSetting]) -> Self:
        texts = (text.encode(errors="surrogateescape") for text in (original or "", written))
        return cls(original is not None, applied, tuple(texts))

    @property
    def change(self) -> Change | None:
        texts = [text.decode(errors="surrogateescape") for text in self.texts]
        return Change(*texts) if texts else None


def record_path(owner: str, path: Path) -> Path:
    return state_folder() / "setups" / f"{owner}-{hashlib.sha256(bytes(path)).hexdigest()}.json"


def read_record(path: Path) -> UndoRecord | None:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=UndoRecord)
    return None


def write_record(path: Path, record: UndoRecord) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.parent.chmod(0o700)  # Agents' settings may hold keys.
    write_atomically(path, msgspec.json.encode(record))


def undone(
    current: str, change: Change, revert: Callable[[str], str], meaning: Callable[[str], object]
) -> str:
    """`current` without `change`.

    `revert` takes the set-up out of a text correctly, but may lose comments or layout. So a merge
    of lines is preferred, as long as it has the same `meaning`.
    """
    if current == change.written:
        return change.original
    reverted = revert(current)
    for base, edited in ((change.written, current), (revert(change.written), reverted)):
        merged = _merge(base, change.original, edited)
        with suppress(ConfigError):
            if meaning(merged) == meaning(reverted):
                return merged
    return reverted


def _merge(base: str, ours: str, users: str) -> str:
    """Both sides' changes. Unlike git it takes adjacent ones, and the user's win a conflict."""
    lines = _lines(base)
    by_user = _hunks(lines, _lines(users))
    removed = {number for replaced, _ in by_user for number in replaced}
    by_us = [hunk for hunk in _hunks(lines, _lines(ours)) if not (hunk[1] and removed & {*hunk[0]})]
    added: dict[int, list[str]] = {}
    for replaced, new in (*by_us, *by_user):
        removed.update(replaced)
        added.setdefault(replaced.start, []).extend(new)
    merged = []
    for number in range(len(lines) + 1):
        merged += added.get(number, [])
        merged += [] if number in removed else lines[number : number + 1]
    return "".join([*(line.removesuffix("\n") + "\n" for line in merged[:-1]), *merged[-1:]])


def _hunks(old: list[str], new: list[str]) -> list[tuple[range, list[str]]]:
    """The numbers of the lines that are replaced, and what replaces them."""
    return [
        (range(start, end), new[new_start:new_end])
        for kind, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes()
        if kind != "equal"
    ]


def _lines(text: str) -> list[str]:
    return re.findall(r".*\n|.+", text)
