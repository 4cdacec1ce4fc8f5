"""The SDK for asyncio: the same methods, awaited. Cancelling a task ends what it waits for."""

from hutch.aio.calls import call
from hutch.aio.objects import Changes, Diff, Environment, Project
from hutch.aio.opening import open, scratch

__all__ = ["Changes", "Diff", "Environment", "Project", "call", "open", "scratch"]
