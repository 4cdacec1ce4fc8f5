"""Awaiting blocking calls. Each has a thread, so none waits for another or blocks the loop."""

import asyncio
import contextvars
import logging
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterator
from contextlib import suppress
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from hutch.errors import Error
from hutch.util.futures import start_call
from hutch.wire.cancellation import CancelScope

P = ParamSpec("P")
T = TypeVar("T")
S = TypeVar("S")

GRACE_SECONDS = 10
"""How long a cancelled task waits for its call to end. After that, it ends in the background."""

log = logging.getLogger(__name__)
log.addHandler(logging.NullHandler())  # Otherwise Python prints to stderr.


class Wrapper(Protocol):
    @property
    def blocking(self) -> Any: ...


async def call(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Await any blocking code that uses Hutch. Cancelling the task cancels the step under way."""
    return await in_thread(partial(function, *args, **kwargs))


async def in_thread(
    work: Callable[[], T],
    undo: Callable[[T], object] | None = None,
    scope: CancelScope | None = None,
) -> T:
    """`undo` is given the result if the work succeeds although the task was cancelled."""
    within = scope or CancelScope()

    def scoped() -> T:
        with within.entered():
            return work()

    def give_up() -> None:
        within.cancel()
        if outcome.exception() is None and undo:
            try:
                undo(outcome.result())
            except Error as error:
                log.warning("a cancelled call could not be undone: %s", error)

    outcome = start_call(contextvars.copy_context().run, scoped)
    try:
        return await asyncio.wrap_future(outcome)
    except asyncio.CancelledError:
        within.is_cancelled = True
        # Being cancelled again ends only this wait: the thread finishes what it has begun.
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(start_call(give_up)), GRACE_SECONDS)
        raise


def awaited(
    method: Callable[Concatenate[S, P], T], undo: Callable[[S, T], object] | None = None
) -> Callable[Concatenate[Wrapper, P], Coroutine[Any, Any, T]]:
    """The same method for a wrapper of its class."""

    @wraps(method)
    async def wrapper(self: Wrapper, /, *args: P.args, **kwargs: P.kwargs) -> T:
        work = partial(getattr(self.blocking, method.__name__), *args, **kwargs)
        result: T = await in_thread(work, undo and partial(undo, self.blocking))
        return result

    return wrapper


def converted(
    method: Callable[Concatenate[Wrapper, P], Coroutine[Any, Any, S]], convert: Callable[[S], T]
) -> Callable[Concatenate[Wrapper, P], Coroutine[Any, Any, T]]:
    """For an awaited method whose result needs a wrapper of its own."""

    @wraps(method)
    async def wrapper(self: Wrapper, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return convert(await method(self, *args, **kwargs))

    return wrapper


def iterated(
    method: Callable[Concatenate[S, P], Iterator[T]],
) -> Callable[Concatenate[Wrapper, P], AsyncGenerator[T, None]]:
    """The same for a method that returns an iterator."""

    @wraps(method)
    async def wrapper(
        self: Wrapper, /, *args: P.args, **kwargs: P.kwargs
    ) -> AsyncGenerator[T, None]:
        def each_in_a_tuple() -> Generator[tuple[T], None, None]:
            for item in getattr(self.blocking, method.__name__)(*args, **kwargs):
                yield (item,)

        def close() -> None:
            scope.cancel()
            with suppress(ValueError):  # It is still running, and ends now that it is cancelled.
                items.close()

        scope, items = CancelScope(), each_in_a_tuple()
        try:
            while found := await in_thread(lambda: next(items, None), scope=scope):
                yield found[0]
        finally:
            start_call(close)

    return wrapper
