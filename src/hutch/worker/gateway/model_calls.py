"""Charging the budget for model calls that pass the gateway. `metering` parses them."""

import time

from msgspec.structs import replace

from hutch.core.config import Config
from hutch.core.network.rules import HttpRequest
from hutch.core.records import ToolCall
from hutch.worker.gateway.destination import Destination
from hutch.worker.gateway.metering.meter import Meter
from hutch.worker.gateway.metering.routes import check_unmetered, is_model_call, is_model_host


def model_call(to: Destination, request: HttpRequest) -> "ModelCall | None":
    """None if the request is not a model call. Raises if a budget forbids it."""
    if not (to.credential or is_model_host(to.real_host, to.policy.config)):
        return None
    if is_model_call(*request):
        to.policy.budget.check(("tokens", "usd"))
        return ModelCall(to, request.path)
    check_unmetered(to.real_host, *request, _config(to), has_credential=bool(to.credential))
    return None


class ModelCall:
    def __init__(self, to: Destination, path: str) -> None:
        self._to = to
        self._path = path
        self._started = time.monotonic()
        self._finished = False
        self.status = 200
        """Until the server answers, the call is assumed to cost money."""

    def begin(self, body: bytes, encoding: str) -> bytes:
        """Returns the body to send."""
        to = self._to
        self._meter = Meter(
            to.real_host,
            self._path,
            body,
            _config(to),
            encoding=encoding,
            has_credential=bool(to.credential),
        )
        return self._meter.body

    def feed(self, chunk: bytes) -> None:
        self._meter.feed(chunk)

    def finish(self) -> None:
        finished, self._finished = self._finished, True
        if not finished and (turn := self._meter.finish(self.status)):
            scrub = self._to.policy.scrubber.text
            turn = replace(
                turn,
                prompt=turn.prompt and scrub(turn.prompt),
                reply=turn.reply and scrub(turn.reply),
                tool_calls=[ToolCall(each.name, scrub(each.arguments)) for each in turn.tool_calls],
            )
            if self._to.credential:
                self._to.policy.status.after_model_turn(self._to.credential, turn)
            self._to.policy.charge_metered_turn(turn, time.monotonic() - self._started)


def _config(to: Destination) -> Config:
    return replace(to.policy.config, budget=to.policy.budget.limits)
