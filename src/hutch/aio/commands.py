"""Awaiting `run`. Most commands need no thread, which would cost more than the rest of the call.

The loop sends the request, and the connection's reader collects the frames. Once the reply is
there, the blocking code cannot block, so the loop runs it. In every other case a thread runs that
same code: for much output, a line of progress, an error or a retry.
"""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from functools import wraps
from typing import Any, Concatenate, ParamSpec

from hutch.aio.calls import GRACE_SECONDS, Wrapper
from hutch.core.records import Step
from hutch.sdk.commands import CommandRun, Result, make_command
from hutch.sdk.environment import Environment, connection_of
from hutch.sdk.origin import has_refs_to_share
from hutch.util.futures import start_call
from hutch.wire.cancellation import CancelScope
from hutch.wire.connection import UnreadCall

P = ParamSpec("P")
Run = Callable[Concatenate[Wrapper, P], Coroutine[Any, Any, Result]]

_BLOCKING_RUN = Environment.run
_DEFAULTS = _BLOCKING_RUN.__kwdefaults__ or {}
_OF_COMMAND = tuple(make_command.__kwdefaults__ or ())
_MAY_BLOCK = ("input", "on_output", "on_start")
"""The arguments that can hold the caller's own code."""


def overlapping(run: Run[P]) -> Run[P]:
    @wraps(run)
    async def wrapper(self: Wrapper, /, *args: P.args, **kwargs: P.kwargs) -> Result:
        # Only a command that has the environment to itself can go on later, or keep its folder.
        needs_turn = kwargs.get("patience") is not None or kwargs.get("persistent")
        kwargs.setdefault("shared", not needs_turn)
        return await run(self, *args, **kwargs)

    return wrapper


def without_thread(run_in_thread: Run[P]) -> Run[P]:
    """`run_in_thread` gets the calls that cannot be sent without blocking."""

    @wraps(run_in_thread)
    async def wrapper(self: Wrapper, /, *args: P.args, **kwargs: P.kwargs) -> Result:
        if pending := _send(self.blocking, args, kwargs):
            return await pending.result()
        return await run_in_thread(self, *args, **kwargs)

    return wrapper


def _send(env: Environment, args: tuple[Any, ...], options: dict[str, Any]) -> "_Pending | None":
    is_overridden = getattr(env.run, "__func__", None) is not _BLOCKING_RUN
    if is_overridden or len(args) != 1 or not options.keys() <= _DEFAULTS.keys():
        return None
    if any(options.get(name) is not None for name in _MAY_BLOCK):
        return None
    connection = connection_of(env)
    # To see whether the user's refs have changed takes the disk, which may be slow.
    if not (worker := connection.worker_nowait) or has_refs_to_share(connection):
        return None
    options = _DEFAULTS | options
    command = make_command(args[0], **{name: options.pop(name) for name in _OF_COMMAND})
    run = CommandRun(connection, command, **options)
    pending = _Pending(run)
    if not (call := worker.open_nowait(run.request, pending.on_ready)):
        return None
    pending.scope.on_cancel(call.cancel)
    return pending


class _Pending:
    """A command whose request the loop has sent."""

    def __init__(self, run: CommandRun) -> None:
        self.scope = CancelScope()
        self._run = run
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        self._ended = asyncio.Event()
        self._outcome: UnreadCall[Step] | Future[Result]

    async def result(self) -> Result:
        try:
            await self._ended.wait()
        except asyncio.CancelledError:
            self.scope.is_cancelled = True
            start_call(self.scope.cancel)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ended.wait(), GRACE_SECONDS)
            raise
        if isinstance(self._outcome, Future):
            return self._outcome.result()
        return self._run.result(self._outcome)

    def on_ready(self, call: UnreadCall[Step]) -> None:
        """The reader starts the thread itself, so that a busy loop holds up no command."""
        if call.is_answered:
            self._end(call)
            return
        try:
            outcome = start_call(self._context.run, self._read, call)
        except RuntimeError as error:  # No thread is left. The reader must go on for other calls.
            call.cancel()
            outcome = Future()
            outcome.set_exception(error)
        outcome.add_done_callback(self._end)

    def _read(self, call: UnreadCall[Step]) -> Result:
        with self.scope.entered():
            return self._run.result(call)

    def _end(self, outcome: UnreadCall[Step] | Future[Result]) -> None:
        self._outcome = outcome
        with suppress(RuntimeError):  # The loop has been closed.
            self._loop.call_soon_threadsafe(self._ended.set)
