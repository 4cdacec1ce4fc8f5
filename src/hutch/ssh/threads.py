"""Calling the SDK, which blocks, from the server's event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar, TypeVarTuple

from hutch.util.threads import run_in_pool

T = TypeVar("T")
Args = TypeVarTuple("Args")


async def in_thread(function: Callable[[*Args], T], *args: *Args) -> T:
    """Not the loop's own pool, where long sessions would keep later calls waiting."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def call() -> None:
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    run_in_pool(call)
    return await asyncio.wrap_future(future)
