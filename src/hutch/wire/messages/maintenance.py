"""Calls that measure, shrink and check a worker's store."""

from typing import Literal

from msgspec import Struct

from hutch.wire.messages.base import Request
from hutch.wire.messages.git import RefNamespace


class DiskUse(Struct, frozen=True):
    kind: Literal["environment", "image", "cache", "history", "other"]
    name: str
    size: int
    """In bytes. A layer that several hold counts for the first."""
    project: str | None = None


class MeasureDisk(Request[list[DiskUse]], frozen=True):
    pass


class CollectGarbage(Request[int], frozen=True, kw_only=True):
    """Remove what no environment needs, images apart. Answered with the bytes freed."""

    thin: bool = False
    """Also give up the file systems of most older steps."""


class Fault(Struct, frozen=True):
    subject: str
    problem: str
    repair: str | None = None
    """What was done about it."""


class CheckStore(Request[list[Fault]], frozen=True, kw_only=True):
    repair: bool = False


class LostObjects(Struct, frozen=True):
    project: str
    namespace: RefNamespace
    objects: list[str]
    shallow: list[str]
    """The commits that the worker holds without their parents."""


class DropDamagedObjects(Request[list[LostObjects]], frozen=True):
    """Remove the git objects that cannot be read. Answered with those that are lacking then."""


class RestoreObjects(Request[None], frozen=True, kw_only=True):
    """The client sends an index and its pack, as for `SendPack`. No ref moves."""

    project: str
    namespace: RefNamespace
    index_size: int
