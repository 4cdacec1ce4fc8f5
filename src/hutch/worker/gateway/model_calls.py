"""Charging the budget for model calls that pass the gateway. `metering` parses them."""

import time

from msgspec.structs import replace

from hutch.core.config import Config
from hutch.core.network.rules import HttpRequest
from hutch.core.records import ToolCall
from hutch.errors import Refused
from hutch.worker.gateway.destination import Destination
from hutch.worker.gateway.http import Headers, header, without
from hutch.worker.gateway.metering.encodings import Decoder, unreadable
from hutch.worker.gateway.metering.meter import Meter
from hutch.worker.gateway.metering.routes import (
    check_unmetered,
    is_budgeted,
    is_model_call,
    is_provider_host,
)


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
        self._decoder = Decoder("", len)
        self._status = 200
        """Until the server answers, the call is assumed to cost money."""

    def begin(self, headers: Headers, body: bytes) -> tuple[Headers, bytes]:
        """Returns the headers and the body to send."""
        destination = self._destination
        config = _current_config(destination)
        # AWS's signature covers the body and the headers, so the server would reject any change.
        is_signed = not destination.credential and header(headers, b"authorization").startswith(
            b"AWS4-"
        )
        if is_signed and is_budgeted(config):
            _require_readable_response(headers)
        self._meter = Meter(
            destination.real_host,
            self._path,
            body,
            config,
            encoding=header(headers, b"content-encoding").decode("latin-1"),
            has_credential=bool(destination.credential),
            is_signed=is_signed,
        )
        if not is_signed:
            body = self._meter.body
            headers = without(headers, b"content-encoding", b"accept-encoding")
        if not header(headers, b"accept-encoding"):
            headers = [*headers, (b"Accept-Encoding", b"identity")]
        if destination.credential:
            body = destination.credential.before_call(body)
            self._started = time.monotonic()
        headers = without(headers, b"content-length", b"transfer-encoding")
        return [*headers, (b"Content-Length", b"%d" % len(body))], body

    def respond(self, status: int, encoding: bytes) -> None:
        self._status = status
        self._decoder = Decoder(encoding.decode("latin-1").lower(), self._meter.feed)

    def feed(self, chunk: bytes) -> None:
        self._decoder.feed(chunk)

    def finish(self) -> None:
        finished, self._finished = self._finished, True
        if not finished and (turn := self._meter.finish(self._status)):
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


def _require_readable_response(headers: Headers) -> None:
    if others := unreadable(header(headers, b"accept-encoding").decode("latin-1")):
        raise Refused(
            f"a signed request that accepts the encoding {others[0][:20]!r} cannot be metered",
            hint="Have the client send `Accept-Encoding: gzip`.",
        )


def _current_config(destination: Destination) -> Config:
    """The config with the budget's present limits, which the user may have changed."""
    return replace(destination.policy.config, budget=destination.policy.budget.limits)
