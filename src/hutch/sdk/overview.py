"""What front ends say about a listed environment, and in which order they show several."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeVar

from hutch.core.text import one_line
from hutch.sdk.listing import Listed

T = TypeVar("T", bound=Listed)


class Note(NamedTuple):
    kind: Literal["failed", "asks", "runs", "said", "overlaps"]
    text: str
    """One line that is safe for a terminal."""

    def __str__(self) -> str:
        return f"{self.kind}: {self.text}"


def by_urgency(environments: Iterable[T]) -> list[T]:
    """Those that need the user, then work to review, then the busy, the empty and the merged."""

    def rank(env: Listed) -> int:
        if env.needs_user:
            return 0
        if env.status == "working":
            return 2
        return {"empty": 3, "merged": 4}.get(env.work or "", 1)

    return sorted(environments, key=rank)


def size_text(env: Listed) -> str:
    return f"+{env.insertions} -{env.deletions}" if env.files else ""


def behind_text(env: Listed) -> str:
    return str(env.behind) if env.behind and env.work != "merged" else ""


def notes_on(env: Listed) -> list[Note]:
    """The most pressing first."""
    notes = [Note("failed", env.failure)] if env.failure else []
    if env.question:
        notes.append(Note("asks", env.question))
    elif env.running:
        notes.append(Note("runs", one_line(env.running, 200)))
    elif env.last_words and env.work != "merged":
        notes.append(Note("said", env.last_words))
    if env.overlaps:
        notes.append(Note("overlaps", f"{_some(env.overlaps, 3)} in {_some(env.shared_files, 2)}"))
    return [Note(kind, one_line(text)) for kind, text in notes]


def _some(names: list[str], most: int) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
