"""Calls that run a project's checks and record their results."""

from msgspec import Struct

from hutch.core.checks import Check
from hutch.core.config import Config
from hutch.core.environments import Base, ObjectId
from hutch.wire.messages.base import EnvironmentRequest, StepRequest


class MergedWork(Struct, frozen=True, kw_only=True):
    commit: ObjectId
    """The environment's commit."""
    onto: ObjectId | None
    """The user's commit. None if they have none yet."""
    base: Base
    """Its `start` has the files that a merge of the two would land."""


class MergeOntoOrigin(EnvironmentRequest[MergedWork], frozen=True, kw_only=True):
    """For a client with no checkout: merge the work onto the user's branch as it was last sent."""

    step: int | None = None


class RunChecks(StepRequest[list[Check]], frozen=True, kw_only=True):
    """Run commands in a new environment, which shares this one's budget and ends with the call.

    With `has_files`, the client sends a tar archive of the `files.include` files.
    """

    checks: dict[str, str]
    base: Base
    config: Config | None = None
    """None is the config that the environment was given, without the changes of its steps."""
    image: str | None = None
    """None is the image of that config."""
    service_images: dict[str, str] = {}
    has_files: bool = False


class RecordChecks(StepRequest[None], frozen=True, kw_only=True):
    results: list[Check]
    commit: ObjectId
    onto: ObjectId | None
    commands: str | None = None
    """The digest of the project's checks, if the results are a verdict on all of them."""
