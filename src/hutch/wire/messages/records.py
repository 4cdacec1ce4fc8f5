"""Calls that serve `log`, `why`, `replay` and `pull`."""

from msgspec import Struct

from hutch.core.config import Mount
from hutch.core.environments import Details, ObjectId
from hutch.core.records import Step
from hutch.wire.messages.base import EnvironmentRequest, OsString, StepRequest


class Fingerprint(EnvironmentRequest[list[str | None]], frozen=True, kw_only=True):
    """For each absolute path, a digest of its kind, mode and contents; None if it is absent."""

    paths: list[OsString]
    step: int | None = None


class ListOtherFiles(EnvironmentRequest[None], frozen=True, kw_only=True):
    """Sends `Step.other_files` without its limit, as items of the type `list[FileChange]`.

    Raises `NotFound` if the worker no longer has the step's layer.
    """

    step: int


class Location(Struct, frozen=True, kw_only=True):
    path: OsString
    """Absolute, with links followed."""
    exists: bool
    from_image: bool
    """Whether the file is the image's own, untouched."""
    changed: float | None = None
    """When the file was last written or replaced."""


class Locate(EnvironmentRequest[list[Location]], frozen=True, kw_only=True):
    """A path that is not absolute is a program, looked up on the image's PATH."""

    paths: list[OsString]
    step: int | None = None


class PatchFiles(StepRequest[Step], frozen=True, kw_only=True):
    """Remove paths, then unpack at the root the tar archive that the client sends."""

    text: str
    removed: list[OsString] = []


class Adopt(StepRequest[Details], frozen=True, kw_only=True):
    """Make an environment from the file system of `env` and a history from elsewhere."""

    name: str
    title: str
    commit: ObjectId
    record: ObjectId
    step: int
    untrusted: bool
    remote: str
    mounts: tuple[Mount, ...] = ()
    """They replace those of `env`, which are read-only for its replay."""


class AppendSteps(StepRequest[int], frozen=True, kw_only=True):
    """Move `env` forward to pulled steps. It runs nothing then. Returns the last trusted step."""

    after: ObjectId
    """The records that `env` must still have."""
    commit: ObjectId
    record: ObjectId
    remote: str


class TrustSteps(EnvironmentRequest[None], frozen=True, kw_only=True):
    """Let `env` run again after `AppendSteps`."""

    record: ObjectId
    """The records that the user was shown."""
    seed: str | None
    """The fork in which they were replayed, and whose files `env` takes."""
