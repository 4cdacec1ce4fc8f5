"""Draft comments, seen marks, choices and settings, kept in the repository's `.git`.

A browser's own storage would not do: it belongs to one port, and each run has another.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from hutch.core.comments import Side
from hutch.core.environments import Summary
from hutch.errors import Damaged
from hutch.sdk.project import Project, context_of
from hutch.util.files import write_atomically

T = TypeVar("T")


class Draft(Struct, frozen=True):
    path: str
    side: Side
    line: int
    end_line: int
    quote: str
    text: str


class Choice(Struct, frozen=True):
    """What is to be applied of one file."""

    version: str
    is_whole: bool
    hunks: list[str]
    count: int
    """How many hunks that makes, if all the parts of one count as one."""


class Look(Struct, frozen=True):
    step: int
    commit: str


class Notes(Struct):
    drafts: dict[str, Draft] = {}
    seen: dict[str, str] = {}
    """For each file that is marked, the version that was seen."""
    chosen: dict[str, Choice] = {}
    message: str = ""
    looks: list[Look] = []
    """The last two different snapshots that were shown, oldest first."""


class Edits(Struct, frozen=True):
    """Only what changed, so that two tabs keep each other's notes. None removes an entry."""

    drafts: dict[str, Draft | None] = {}
    seen: dict[str, str | None] = {}
    chosen: dict[str, Choice | None] = {}
    message: str | None = None

    def make_in(self, notes: Notes) -> None:
        notes.drafts = {name: it for name, it in {**notes.drafts, **self.drafts}.items() if it}
        notes.seen = {path: it for path, it in {**notes.seen, **self.seen}.items() if it}
        notes.chosen = {path: it for path, it in {**notes.chosen, **self.chosen}.items() if it}
        notes.message = notes.message if self.message is None else self.message


class Settings(Struct, frozen=True):
    theme: Literal["system", "light", "dark"] = "system"
    layout: Literal["split", "unified"] = "split"
    lists: bool = True
    keys: bool = True


class NoteStore:
    def __init__(self, project: Project) -> None:
        self._repository = context_of(project).repository
        self.folder = self._repository.common_folder / "hutch/review"
        (self.folder / "notes").mkdir(parents=True, exist_ok=True)
        self.folder.chmod(0o700)

    def read(self, env: Summary) -> Notes:
        return _read(self._path(env), Notes)

    @contextmanager
    def editing(self, env: Summary) -> Iterator[Notes]:
        with self._repository.locked("review"):
            yield (notes := self.read(env))
            write_atomically(self._path(env), msgspec.json.encode(notes), durably=True)

    def keep_only(self, environments: Iterable[Summary]) -> None:
        for path in {*self.folder.glob("notes/*.json")} - {*map(self._path, environments)}:
            path.unlink(missing_ok=True)

    def settings(self) -> Settings:
        return _read(self.folder / "settings.json", Settings)

    def save_settings(self, settings: Settings) -> None:
        write_atomically(self.folder / "settings.json", msgspec.json.encode(settings), durably=True)

    def _path(self, env: Summary) -> Path:
        """A later environment may have the same name."""
        return self.folder / "notes" / f"{env.id.encode().hex()}-{env.created:%Y%m%d%H%M%S%f}.json"


def _read(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except FileNotFoundError:
        return kind()
    except msgspec.DecodeError as error:
        raise Damaged(f"cannot read {path}: {error}", hint="Repair or remove that file.") from None
