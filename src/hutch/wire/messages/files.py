"""Calls on an environment's files. Paths resolve inside it, relative ones from the workspace.

With a `user`, mode bits are checked for that user. An empty one is whoever runs the commands.
"""

from typing import Literal

from msgspec import Struct

from hutch.core.editing import Edit
from hutch.core.records import Step
from hutch.wire.messages.base import EnvironmentRequest, OsString, StepRequest


class Entry(Struct, frozen=True):
    """One name in a folder."""

    name: str
    kind: Literal["file", "folder", "link", "other"]
    size: int


class FileInfo(Entry, frozen=True, kw_only=True):
    """What is known about one path."""

    mode: int
    """The permission bits."""
    modified: float
    """Seconds since 1970."""
    uid: int
    gid: int
    target: str | None = None
    """Where a link leads."""


class Stat(EnvironmentRequest[FileInfo], frozen=True, kw_only=True):
    path: OsString
    follow_links: bool = True
    user: str | None = None


class ReadFile(EnvironmentRequest[None], frozen=True, kw_only=True):
    """Sends the contents as DATA."""

    path: OsString
    step: int | None = None
    user: str | None = None


class ListFolder(EnvironmentRequest[list[Entry]], frozen=True, kw_only=True):
    path: OsString
    glob: str | None = None
    """List up to `limit` matching files at any depth, by their paths from the folder."""
    limit: int = 10_000
    user: str | None = None


class Match(Struct, frozen=True):
    """A line that a search found."""

    path: str
    line: int
    text: str
    before: list[str] = []
    """The lines of context above it."""
    after: list[str] = []


class Search(EnvironmentRequest[list[Match]], frozen=True, kw_only=True):
    """Find a regular expression in the text files that git does not ignore."""

    pattern: str
    path: OsString = "."
    glob: str | None = None
    ignore_case: bool = False
    context: int = 0
    limit: int = 200


class WriteFile(StepRequest[Step], frozen=True, kw_only=True):
    """The client sends the contents as DATA."""

    path: OsString
    user: str | None = None


class MakeFolder(StepRequest[Step], frozen=True, kw_only=True):
    path: OsString
    user: str | None = None


class EditFile(StepRequest[Step], frozen=True, kw_only=True):
    """Make all the edits, in order, or none."""

    path: OsString
    edits: list[Edit]


class DeleteFile(StepRequest[Step], frozen=True, kw_only=True):
    path: OsString
    user: str | None = None


class CopyIn(StepRequest[Step], frozen=True, kw_only=True):
    """The client sends a tar archive whose one top entry becomes `path`, or goes into it."""

    path: OsString
    contents: bool = False
    """The top entry becomes `path`, even if that is a folder already."""
    user: str | None = None


class CopyOut(EnvironmentRequest[None], frozen=True, kw_only=True):
    """Sends a tar archive whose one top entry is `path`."""

    path: OsString
    contents: bool = False
    """Refuse anything but a folder."""
    step: int | None = None


class RepeatFiles(StepRequest[Step], frozen=True, kw_only=True):
    """Make the file changes that a step of another environment made."""

    source: str
    step: int
