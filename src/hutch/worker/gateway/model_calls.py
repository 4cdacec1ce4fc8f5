"""Charging the budget for model calls that pass the gateway. `metering` parses them."""

import time

from msgspec.structs import replace

from hutch.core.config import Config
from hutch.core.network.rules import HttpRequest
from hutch.core.records import ToolCall
from hutch.worker.gateway.destination import Destination
from hutch.worker.gateway.metering.meter import Meter
from hutch.worker.gateway.metering.routes import check_unmetered, is_model_call, is_provider_host


def model_call(destination: Destination, request: HttpRequest) -> "ModelCall | None":
    """None if the request is not a model call. Raises if a budget forbids it."""
    if not (
        destination.credential
        or is_provider_host(destination.real_host, destination.policy.config)
        or destination.is_metered
    ):
        return None
    if is_model_call(*request):
        destination.policy.budget.check(("tokens", "usd"))
        return ModelCall(destination, request.path)
    check_unmetered(
        destination.real_host,
        *request,
        _current_config(destination),
        has_credential=bool(destination.credential),
    )
    return None


class ModelCall:
    def __init__(self, destination: Destination, path: str) -> None:
        self._destination = destination
        self._path = path
        self._started = time.monotonic()
        self._finished = False
        self.status = 200
        """Until the server answers, the call is assumed to cost money."""

    def begin(self, body: bytes, encoding: str) -> bytes:
        """Returns the body to send."""
        destination = self._destination
        self._meter = Meter(
            destination.real_host,
            self._path,
            body,
            _current_config(destination),
            encoding=encoding,
            has_credential=bool(destination.credential),
        )
        body = self._meter.body
        if destination.credential:
            body = destination.credential.before_call(body)
            self._started = time.monotonic()
        return body

    def feed(self, chunk: bytes) -> None:
        self._meter.feed(chunk)

    def finish(self) -> None:
        finished, self._finished = self._finished, True
        if not finished and (turn := self._meter.finish(self.status)):
            scrub = self._destination.policy.scrubber.text
            turn = replace(
                turn,
                prompt=turn.prompt and scrub(turn.prompt),
                reply=turn.reply and scrub(turn.reply),
                tool_calls=[ToolCall(each.name, scrub(each.arguments)) for each in turn.tool_calls],
            )
            if self._destination.credential:
                self._destination.policy.status.after_model_turn(self._destination.credential, turn)
            self._destination.policy.charge_metered_turn(turn, time.monotonic() - self._started)


def _current_config(destination: Destination) -> Config:
    """The config with the budget's present limits, which the user may have changed."""
    return replace(destination.policy.config, budget=destination.policy.budget.limits)
