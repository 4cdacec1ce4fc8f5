"""Calls of functions that take longer than a client waits."""

import contextvars
import itertools
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, NamedTuple

from hutch.functions.for_models import call_json
from hutch.functions.invocation import Invocation
from hutch.functions.registry import Registry
from hutch.util.threads import start_thread


class _Running(NamedTuple):
    result: Future[str]
    invocation: Invocation


class PendingCalls:
    """A call that outlasts the client's patience keeps running, under a name to wait for it by."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._calls: dict[str, _Running] = {}
        self._numbers = itertools.count(1)

    def call(self, name: str, arguments: dict[str, Any], invocation: Invocation) -> str:
        return self.run(name, partial(call_json, self._registry, name, arguments), invocation)

    def run(self, name: str, work: Callable[[Invocation], str], invocation: Invocation) -> str:
        resumed = self._calls.pop(name, None)
        running = resumed or self._start(work)
        try:
            with invocation.on_cancel(running.invocation.cancel):
                is_done = bool(wait([running.result], invocation.patience).done)
        except KeyboardInterrupt:
            running.invocation.cancel()
            raise
        if is_done:
            return running.result.result()
        name = name if resumed else f"{name}#{next(self._numbers)}"
        self._calls[name] = running
        return (
            "The function is still running. "
            f'To wait for its result, call environment_call with name="{name}".'
        )

    def close(self) -> None:
        for running in list(self._calls.values()):
            running.invocation.cancel()

    def _start(self, work: Callable[[Invocation], str]) -> _Running:
        result: Future[str] = Future()
        invocation = Invocation()

        def run() -> None:
            try:
                result.set_result(work(invocation))
            except BaseException as error:
                result.set_exception(error)

        start_thread(contextvars.copy_context().run, run)
        return _Running(result, invocation)
