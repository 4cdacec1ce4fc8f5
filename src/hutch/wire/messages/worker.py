"""Calls about the worker itself."""

from msgspec import Struct

from hutch.wire.messages.base import Request


class WorkerStatus(Struct, frozen=True, kw_only=True):
    pid: int
    version: str
    protocol: int
    environments: int
    running: int
    """Environments with a process in them."""
    architecture: str
    default_limits: dict[str, int] = {}
    """What an environment gets for the keys of `limits` that its config leaves out."""


class GetStatus(Request[WorkerStatus], frozen=True):
    pass


class StopWorker(Request[None], frozen=True):
    """Stop all processes, record what they wrote, and exit."""


class Finding(Struct, frozen=True):
    need: str
    ok: bool
    detail: str
    fix: str | None = None
    required: bool = True


class Diagnose(Request[list[Finding]], frozen=True):
    """Check each need of the worker's machine."""
