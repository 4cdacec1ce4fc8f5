"""One model call's record and cost, from its request and its response's body."""

import re

from hutch.core.metering.events import Events, Json, dig
from hutch.core.metering.formats import Format, Text
from hutch.core.prices import IMAGE_TOKENS, Counts, Price, estimated_tokens
from hutch.core.records import ModelTurn

_NO_SURCHARGE = ("", "auto", "default", "standard", "standard_only", "on_demand", "flex")
_FAILURES = ("error", "response.failed")
_ATTACHMENT = re.compile(rb'(?:;base64,|"data": ?")[A-Za-z0-9+/=]{4096,}')


def surcharges(request: Json) -> dict[str, str]:
    """The options in a request that raise its price."""
    tier = dig(request, str, "service_tier") or dig(request, str, "serviceTier")
    asked = {"service_tier": tier.lower()[:64], "speed": dig(request, str, "speed").lower()[:64]}
    return {key: value for key, value in asked.items() if value not in _NO_SURCHARGE}


class TurnReader:
    """`feed` it the body of a successful response, or as much as came; then call `finish`."""

    def __init__(self, kind: type[Format], body: bytes, request: Json, price: Price) -> None:
        self._format = kind()
        self._events = Events()
        self._body = body
        self._price = price
        self._surcharges = surcharges(request)
        self._prompt = Text(self._format.prompt(request)).text()
        self._has_failed = False
        if "web_search_options" in request:
            self._format.searches["web_searches"] = 1

    def feed(self, chunk: bytes) -> None:
        self._read(self._events.feed(chunk))

    def finish(self) -> ModelTurn | None:
        """None if the server reported an error before the model did anything."""
        self._read(self._events.rest())
        parsed = self._format
        if self._has_failed and not (parsed.usage or parsed.output_bytes):
            return None
        bills = parsed.bills(self._price.vendor)
        self._complete(bills[0][1])
        reply = parsed.reply.text()
        if parsed.unrecorded_calls:
            reply += "\n[There were more tool calls than a step records.]"
        return ModelTurn(
            name=Text(self._price.name).text() or None,
            provider=parsed.provider,
            prompt=self._prompt or None,
            reply=reply or None,
            tool_calls=parsed.calls,
            input_tokens=sum(counts["input_tokens"] for _, counts in bills),
            output_tokens=sum(counts["output_tokens"] for _, counts in bills),
            usd=self._usd(bills),
        )

    def _read(self, events: list[Json]) -> None:
        for event in events:
            self._has_failed |= bool(event.get("error")) or event.get("type") in _FAILURES
            self._format.read(event)

    def _complete(self, counts: Counts) -> None:
        """Neither hanging up early nor a server that counts nothing may make a turn free."""
        parsed = self._format
        if not counts["input_tokens"]:
            text, attachments = _ATTACHMENT.subn(b"", self._body)
            counts["input_tokens"] = estimated_tokens(len(text)) + attachments * IMAGE_TOKENS
        if parsed.has_output and not (parsed.has_final_usage and counts["output_tokens"]):
            estimate = estimated_tokens(parsed.output_bytes + self._events.unread_bytes)
            counts["output_tokens"] = max(counts["output_tokens"], estimate)
        counts.update(parsed.searches)

    def _usd(self, bills: list[tuple[str, Counts]]) -> float | None:
        usage = self._format.usage
        # OpenRouter's price depends on the route that it took, and it reports the charge.
        charged = usage.get("cost") if self._price.vendor.id == "openrouter" else None
        if isinstance(charged, int | float) and 0 < charged < 1e9 and not usage.get("is_byok"):
            return float(charged)
        options = self._surcharges | self._format.options
        costs = [self._price.as_served(model).of(counts, options) for model, counts in bills]
        return None if None in costs else sum(filter(None, costs), 0.0)
