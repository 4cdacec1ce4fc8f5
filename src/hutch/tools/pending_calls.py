"""Calls of functions that take longer than a client waits."""

import contextvars
import itertools
import threading
from concurrent.futures import Future, wait
from typing import Any

from hutch.functions.registry import Control, Registry
from hutch.tools.invocation import Invocation

_Running = tuple[Future[str], Control]


class PendingCalls:
    """A call goes on after the client's patience, under a name that picks it up again."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._calls: dict[str, _Running] = {}
        self._numbers = itertools.count(1)

    def call(self, name: str, arguments: dict[str, Any], invocation: Invocation) -> str:
        kept = self._calls.pop(name, None)
        answer, control = kept or self._start(name, arguments, invocation)
        invocation.on_cancel(control.cancel)
        if wait([answer], invocation.patience).done:
            return answer.result()
        name = name if kept else f"{name}#{next(self._numbers)}"
        self._calls[name] = answer, control
        return (
            "The function is still running. "
            f'To wait for its result, call environment_call with name="{name}".'
        )

    def close(self) -> None:
        for _, control in list(self._calls.values()):
            control.cancel()

    def _start(self, name: str, arguments: dict[str, Any], invocation: Invocation) -> _Running:
        answer: Future[str] = Future()
        control = Control(on_print=invocation.progress)

        def work() -> None:
            try:
                answer.set_result(self._registry.call_json(name, arguments, control))
            except BaseException as error:
                answer.set_exception(error)

        threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
        return answer, control
