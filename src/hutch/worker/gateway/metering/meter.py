"""One call to a model, from its request to the turn that is recorded."""

import io
import json
import zlib
from contextlib import suppress

from hutch.core.config import Config
from hutch.core.metering.events import MAX_BODY_BYTES, Json, dig, objects, parsed
from hutch.core.metering.formats import Chat
from hutch.core.metering.turn import TurnReader, surcharges
from hutch.core.prices import Price
from hutch.core.records import ModelTurn
from hutch.errors import Error, Refused
from hutch.worker.gateway.metering.routes import (
    format_of,
    is_budgeted,
    is_model_api,
    model_in,
    route_of,
    unmeterable,
)

_UNPRICED_TOOLS = ("image_generation", "code_interpreter", "code_execution")
"""The vendor runs these, for a fee that the response does not show."""


def error_response(error: Error) -> tuple[int, bytes]:
    """A status that no vendor's client retries, and a body from which each shows the message."""
    details = {
        "type": "invalid_request_error",
        "status": "FAILED_PRECONDITION",
        "code": 400,
        "message": "Hutch: " + " ".join(filter(None, (f"{error.message}.", error.hint))),
    }
    return 400, json.dumps({"type": "error", "error": details}).encode()


class Meter:
    """Forward `body`, which is uncompressed; `feed` it the response's body; then call `finish`.

    Raises if the budget could not be enforced on the call. A request that only looks like a model
    call, such as a chat service's `/messages`, is forwarded and gives no turn. `has_credential`
    says that the host is known to serve a model, because the environment was granted its key.
    A request that `is_signed` must be forwarded as it came.
    """

    def __init__(
        self,
        host: str,
        target: str,
        body: bytes,
        config: Config,
        *,
        encoding: str = "",
        has_credential: bool = False,
        is_signed: bool = False,
    ) -> None:
        kind = format_of(target)
        assert kind, "is_model_call comes first"
        self.body = _decompressed(body, encoding.strip().lower())
        self._reader: TurnReader | None = None

        request, route = dig(parsed(self.body), dict), route_of(target)
        name = (model_in(route) or dig(request, str, "model"))[:256]
        if not (name or has_credential or is_model_api(host, route, config)):
            return
        if is_budgeted(config) and not request:
            raise unmeterable("a request that is not a JSON object")
        if is_budgeted(config) and request.get("background"):
            raise unmeterable("a response that is made in the background")
        price = Price(name, kind.provider, f"https://{host}{route}", config.model)
        if config.budget.usd is not None:
            price.require(surcharges(request), with_output=kind.has_output)
            _require_prices_of_extras(request, price)
        self._reader = TurnReader(kind, self.body, request, price)
        # Mistral always counts, and rejects fields that it does not know.
        if kind is Chat and request.get("stream") and price.vendor.id != "mistral":
            self._ask_for_usage(request, must_stay=is_signed and is_budgeted(config))

    def feed(self, chunk: bytes) -> None:
        if self._reader:
            self._reader.feed(chunk)

    def finish(self, status: int) -> ModelTurn | None:
        return self._reader.finish() if self._reader and 200 <= status < 300 else None

    def _ask_for_usage(self, request: Json, *, must_stay: bool) -> None:
        """Chat completions count a stream's tokens only when asked to."""
        options = dig(request, dict, "stream_options")
        if options.get("include_usage") is not True:
            if must_stay:
                raise Refused(
                    "a signed request for a stream cannot be metered unless it asks for its usage",
                    hint="Set `stream_options.include_usage` to true.",
                )
            amended = request | {"stream_options": options | {"include_usage": True}}
            self.body = json.dumps(amended).encode()


def _require_prices_of_extras(request: Json, price: Price) -> None:
    """Of the other models and the vendor's tools that a request may use."""
    tools = objects(request, "tools")
    for tool in tools:
        if (kind := dig(tool, str, "type")).startswith(_UNPRICED_TOOLS):
            raise Refused(
                f"the price of the tool {kind[:64]!r} is not known, so the `usd` budget cannot"
                " be kept",
                hint="Leave the tool out, or use a `tokens` budget instead.",
            )
    for name in {dig(each, str, "model") for each in tools + objects(request, "fallbacks")} - {""}:
        price.for_model(name[:256]).require()


def _decompressed(body: bytes, encoding: str) -> bytes:
    if encoding in ("", "identity"):
        return body
    # Imported on first use, to keep the worker's start fast.
    import zstandard

    plain = None
    with suppress(zlib.error, zstandard.ZstdError):
        if encoding in ("gzip", "deflate"):
            plain = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, MAX_BODY_BYTES + 1)
        elif encoding == "zstd":
            reader = zstandard.ZstdDecompressor().stream_reader(io.BytesIO(body))
            plain = reader.read(MAX_BODY_BYTES + 1)
    if plain is None:
        raise Refused(f"a request body in the encoding {encoding!r} cannot be read")
    if len(plain) > MAX_BODY_BYTES:
        raise Refused(f"a request to a model cannot be over {MAX_BODY_BYTES >> 20} MiB")
    return plain
