"""One call to a model, from its request to the turn that is recorded."""

import io
import json
import zlib
from contextlib import suppress
from typing import Any

from hutch.core.config import Config
from hutch.core.prices import Price, Tokens, estimated_tokens
from hutch.core.records import ModelTurn
from hutch.errors import Error, Refused
from hutch.worker.gateway.metering.formats import Chat, Gemini, Json, Text, dig
from hutch.worker.gateway.metering.routes import (
    format_of,
    is_budgeted,
    is_model_host,
    route_of,
    unmeterable,
)

_MAX_BODY_BYTES = 64 << 20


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
    ) -> None:
        kind = format_of(target)
        assert kind, "is_model_call comes first"
        self.body = _decompressed(body, encoding.strip().lower())
        self._format = kind()
        self._events = _Events()
        self._price: Price | None = None

        request = dig(_parsed(self.body), dict)
        route = route_of(target)
        in_path = route.rpartition("/models/")[2].partition(":")[0] if "/models/" in route else ""
        self._name = (kind is Gemini and in_path) or dig(request, str, "model")[:256]
        if not (self._name or has_credential or is_model_host(host, config)):
            return
        if is_budgeted(config) and not request:
            raise unmeterable("a request that is not a JSON object")
        if is_budgeted(config) and request.get("background"):
            raise unmeterable("a response that is made in the background")
        self._price = Price(self._name, kind.provider, f"https://{host}{route}", config.model)
        if config.budget.usd is not None:
            self._price.require()
        self._prompt = Text(self._format.prompt(request)).text()
        if kind is Chat and request.get("stream"):
            self._ask_for_usage(request)

    def feed(self, chunk: bytes) -> None:
        if self._price:
            for event in self._events.feed(chunk):
                self._format.read(event)

    def finish(self, status: int) -> ModelTurn | None:
        if not self._price or not 200 <= status < 300:
            return None
        parsed = self._format
        for event in self._events.rest():
            parsed.read(event)
        tokens = parsed.tokens
        if not parsed.has_final_usage:  # Closing the connection early must not make a turn free.
            tokens = Tokens(
                input=tokens.input or estimated_tokens(len(self.body)),
                output=max(tokens.output, estimated_tokens(parsed.output_bytes)),
                cache_read=tokens.cache_read,
                cache_write=tokens.cache_write,
            )
        return ModelTurn(
            name=Text(self._name).text() or None,
            provider=parsed.provider,
            prompt=self._prompt or None,
            reply=parsed.reply.text() or None,
            tool_calls=parsed.calls,
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            usd=self._price.of(tokens),
        )

    def _ask_for_usage(self, request: Json) -> None:
        """Chat completions count a stream's tokens only when asked to."""
        options = dig(request, dict, "stream_options")
        if options.get("include_usage") is not True:
            amended = request | {"stream_options": options | {"include_usage": True}}
            self.body = json.dumps(amended).encode()


class _Events:
    """The JSON objects of a body: server-sent events, one object, or an array of them."""

    def __init__(self) -> None:
        self._pending = bytearray()
        self._data = bytearray()
        self._is_json: bool | None = None

    def feed(self, chunk: bytes) -> list[Json]:
        if self._is_json is None and chunk.strip():
            self._is_json = chunk.lstrip()[:1] in (b"{", b"[")
        if len(self._pending) + len(self._data) > _MAX_BODY_BYTES:
            self._pending.clear()
            self._data.clear()
        self._pending += chunk
        if self._is_json or b"\n" not in chunk:
            return []
        *lines, self._pending = self._pending.split(b"\n")
        events = []
        for line in lines:
            if line.startswith(b"data:"):
                self._data += line[5:] + b"\n"
            elif not line.strip() and self._data:
                events.append(dig(_parsed(self._data), dict))
                self._data.clear()
        return events

    def rest(self) -> list[Json]:
        if not self._is_json:
            return self.feed(b"\n\n")
        whole = _parsed(self._pending)
        return [dig(each, dict) for each in (whole if isinstance(whole, list) else [whole])]


def _parsed(data: bytes | bytearray) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(data)
    return None


def _decompressed(body: bytes, encoding: str) -> bytes:
    if encoding in ("", "identity"):
        return body
    # Imported on first use, to keep the worker's start fast.
    import zstandard

    plain = None
    with suppress(zlib.error, zstandard.ZstdError):
        if encoding in ("gzip", "deflate"):
            plain = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, _MAX_BODY_BYTES + 1)
        elif encoding == "zstd":
            reader = zstandard.ZstdDecompressor().stream_reader(io.BytesIO(body))
            plain = reader.read(_MAX_BODY_BYTES + 1)
    if plain is None or len(plain) > _MAX_BODY_BYTES:
        raise Refused(f"a request body in the encoding {encoding!r} cannot be read")
    return plain
