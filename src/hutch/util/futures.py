"""Blocking calls from an event loop. Its own pool would keep later calls behind long ones."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar, TypeVarTuple

from hutch.util.threads import run_in_pool

T = TypeVar("T")
Args = TypeVarTuple("Args")


def start_call(function: Callable[[*Args], T], *args: *Args) -> Future[T]:
    future = Future[T]()
    future.set_running_or_notify_cancel()  # So that only the thread settles it.

    def run() -> None:
        try:
            future.set_result(function(*args))
        except StopIteration as error:  # asyncio's futures refuse it, and would never finish.
            future.set_exception(RuntimeError(f"the call raised {error!r}"))
        except BaseException as error:
            future.set_exception(error)

    run_in_pool(run)
    return future


async def in_thread(function: Callable[[*Args], T], *args: *Args) -> T:
    return await asyncio.wrap_future(start_call(function, *args))
