"""Counting the model calls that pass the gateway. `worker.metering` reads them."""

import time

from msgspec.structs import replace

from hutch.core.config import Config
from hutch.core.network.rules import HttpRequest
from hutch.core.records import ToolCall
from hutch.worker.gateway.destination import Destination


def is_metered(to: Destination) -> bool:
    """Whether a budget for tokens or money depends on what is sent there."""
    limits = to.guard.budget.limits
    if limits.tokens is None and limits.usd is None:
        return False
    from hutch.worker.gateway.metering.routes import is_model_host

    return is_model_host(to.real_host, to.guard.config)


def model_call(to: Destination, request: HttpRequest) -> "ModelCall | None":
    """None for any other request. Raises if a budget forbids it."""
    from hutch.worker.gateway.metering import check_unmetered, is_model_call
    from hutch.worker.gateway.metering.routes import is_model_host

    if not (to.loan or is_model_host(to.real_host, to.guard.config)):
        return None
    if is_model_call(*request):
        to.guard.budget.check(("tokens", "usd"))
        return ModelCall(to, request.path)
    check_unmetered(to.real_host, *request, _config(to), lent=bool(to.loan))
    return None


class ModelCall:
    def __init__(self, to: Destination, path: str) -> None:
        self._to = to
        self._path = path
        self._started = time.monotonic()
        self._finished = False
        self.status = 200
        """Until the server answers, the call is taken to cost money."""

    def begin(self, body: bytes, encoding: str) -> bytes:
        """Returns the body to send."""
        from hutch.worker.gateway.metering import Meter

        to = self._to
        self._meter = Meter(
            to.real_host, self._path, body, _config(to), encoding=encoding, lent=bool(to.loan)
        )
        return self._meter.body

    def feed(self, chunk: bytes) -> None:
        self._meter.feed(chunk)

    def finish(self) -> None:
        finished, self._finished = self._finished, True
        if not finished and (turn := self._meter.finish(self.status)):
            scrub = self._to.guard.scrub
            turn = replace(
                turn,
                prompt=turn.prompt and scrub(turn.prompt),
                reply=turn.reply and scrub(turn.reply),
                tool_calls=[ToolCall(each.name, scrub(each.arguments)) for each in turn.tool_calls],
            )
            if self._to.loan:
                self._to.guard.note_progress(self._to.loan, turn)
            self._to.guard.meter(turn, time.monotonic() - self._started)


def _config(to: Destination) -> Config:
    return replace(to.guard.config, budget=to.guard.budget.limits)
