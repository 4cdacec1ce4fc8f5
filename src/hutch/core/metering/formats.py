"""A parser for each model API: the request's newest prompt, and the response or its events."""

import json
from collections import Counter
from typing import TYPE_CHECKING, ClassVar

from hutch.core.metering.events import Json, dig, objects
from hutch.core.metering.tool_calls import CallNumbers
from hutch.core.metering.usage import count, extract, merge
from hutch.core.output import HeadAndTail
from hutch.core.prices import Counts
from hutch.core.records import ToolCall

if TYPE_CHECKING:
    from genai_prices.types import Provider

_MAX_TEXT_BYTES = 64 << 10
_MAX_TOOL_CALLS = 256


class Text(HeadAndTail):
    def __init__(self, start: str = "") -> None:
        super().__init__(_MAX_TEXT_BYTES)
        self.add(start)

    def add(self, chunk: str) -> None:
        self.write(chunk.encode(errors="replace"))


class Format:
    provider: ClassVar[str]
    flavor: ClassVar[str]
    """The API's name in `genai_prices`."""
    history_key: ClassVar[str]
    """The request's key for the conversation so far."""
    has_output: ClassVar[bool] = True

    def __init__(self) -> None:
        self.reply = Text()
        self.model = ""
        """The model that the response names."""
        self.options: dict[str, str] = {}
        """How the response says that it was served: its `service_tier` and `speed`."""
        self.usage: Json = {}
        self.has_final_usage = False
        """Whether the provider's final token count has arrived."""
        self.searches: Counter[str] = Counter()
        """Those that `usage` leaves out."""
        self.unrecorded_calls = 0
        self._calls: dict[object, tuple[str, Text]] = {}
        self._other_bytes = 0

    def prompt(self, request: Json) -> str:
        """The user's newest message. Empty for a turn that only returns tool results."""
        if text := dig(request, str, self.history_key) or dig(request, str, "prompt"):
            return text
        messages = [
            message
            for message in objects(request, self.history_key)
            if message.get("role") not in ("system", "developer")
        ]
        last = messages[-1] if messages else {}
        if last.get("role", "user") != "user":
            return ""
        parts = objects(last, "content") or objects(last, "parts")
        return dig(last, str, "content") or "\n".join(
            filter(None, (dig(p, str, "text") for p in parts))
        )

    def read(self, event: Json) -> None:
        raise NotImplementedError

    def counts(self, vendor: "Provider") -> Counts:
        return extract(self.usage, self.flavor, vendor, self.provider)

    def bills(self, vendor: "Provider") -> list[tuple[str, Counts]]:
        """The counts of each inference that is billed, and its model. The answer's comes first."""
        return [(self.model, self.counts(vendor))]

    @property
    def calls(self) -> list[ToolCall]:
        return [ToolCall(name, text.text() or "{}") for name, text in self._calls.values()]

    @property
    def output_bytes(self) -> int:
        arguments = sum(text.total for _, text in self._calls.values())
        return self.reply.total + arguments + self._other_bytes

    def _call(self, key: object, name: str, arguments: str) -> None:
        """Begin a tool call, or add to the arguments of the one under `key`."""
        if key in self._calls:
            self._calls[key][1].add(arguments)
        elif name and len(self._calls) < _MAX_TOOL_CALLS:
            self._calls[key] = Text(name[:256]).text(), Text(arguments)
        else:
            self.unrecorded_calls += bool(name)
            self._measure(arguments)

    def _measure(self, *texts: str) -> None:
        """Output that is billed but not recorded, such as thinking."""
        self._other_bytes += sum(len(text.encode(errors="replace")) for text in texts)

    def _read_serving(self, source: Json) -> None:
        self.model = dig(source, str, "model")[:256] or self.model
        for key in ("service_tier", "speed"):
            if (value := dig(source, str, key)) not in ("", "auto"):
                self.options[key] = value


class Chat(Format):
    provider, flavor, history_key = "openai", "chat", "messages"

    def __init__(self) -> None:
        super().__init__()
        self._numbers = CallNumbers()
        self._has_finished = False

    def read(self, event: Json) -> None:
        self._read_serving(event)
        choices = objects(event, "choices")
        for choice in choices:
            self._has_finished |= bool(choice.get("finish_reason")) or "delta" not in choice
            message = dig(choice, dict, "delta") or dig(choice, dict, "message")
            self.reply.add(dig(message, str, "content") or dig(choice, str, "text"))
            thought = dig(message, str, "reasoning") or dig(message, str, "reasoning_content")
            self._measure(thought, dig(message, str, "refusal"))
            for position, call in enumerate(objects(message, "tool_calls")):
                index = dig(call, int, "index") if "index" in call else position
                self._read_call((dig(choice, int, "index"), index), call)
        if usage := dig(event, dict, "usage"):
            # Gemini and vLLM send the count so far with every chunk.
            self.has_final_usage |= self._has_finished or not choices
            merge(self.usage, usage)

    def counts(self, vendor: "Provider") -> Counts:
        counts = super().counts(vendor)
        # Gemini's compatible endpoint counts thinking in the total only.
        rest = count(self.usage, "total_tokens") - counts["input_tokens"]
        counts["output_tokens"] = max(counts["output_tokens"], rest)
        return counts

    def _read_call(self, index: object, call: Json) -> None:
        function = dig(call, dict, "function") or dig(call, dict, "custom")
        arguments = dig(function, str, "arguments") or dig(function, str, "input")
        name, number = dig(function, str, "name")[:256], None
        if self._numbers.count <= _MAX_TOOL_CALLS:
            number, name = self._numbers.place(index, dig(call, str, "id")[:256], name, arguments)
        self._call(number, name, arguments)


class Embeddings(Chat):
    has_output = False


class Responses(Format):
    provider, flavor, history_key = "openai", "responses", "input"

    def __init__(self) -> None:
        super().__init__()
        self._bytes_before_item = 0

    def read(self, event: Json) -> None:
        kind = dig(event, str, "type")
        if kind == "response.output_text.delta":
            self.reply.add(dig(event, str, "delta"))
        elif kind.endswith(".delta"):
            self._measure(dig(event, str, "delta"))
        elif kind == "response.output_item.done":
            self._read_item(dig(event, dict, "item"))
        elif not kind:
            for item in objects(event, "output"):
                self._read_item(item)
                for part in objects(item, "content") if item.get("type") == "message" else ():
                    self.reply.add(dig(part, str, "text"))
        response = dig(event, dict, "response") or event
        self._read_serving(response)
        if usage := dig(response, dict, "usage"):
            self.has_final_usage |= response.get("status") not in ("in_progress", "queued")
            merge(self.usage, usage)

    def _read_item(self, item: Json) -> None:
        kind = dig(item, str, "type")
        self._measure(dig(item, str, "encrypted_content"))
        if kind.endswith("_call"):
            self._other_bytes = self._bytes_before_item  # Its deltas come again here, whole.
            arguments = dig(item, str, "arguments") or dig(item, str, "input")
            action = dig(item, dict, "action") or dig(item, dict, "operation")
            name = dig(item, str, "name") or kind.removesuffix("_call")
            self._call(len(self._calls), name, arguments or json.dumps(action))
            if kind == "web_search_call" and action.get("type", "search") == "search":
                self.searches["web_searches"] += 1
            elif kind == "file_search_call":
                self.searches["storage_searches"] += 1
        self._bytes_before_item = self._other_bytes


class Anthropic(Format):
    provider, flavor, history_key = "anthropic", "anthropic", "messages"

    def read(self, event: Json) -> None:
        index, delta = dig(event, int, "index"), dig(event, dict, "delta")
        if block := dig(event, dict, "content_block"):
            self._read_block(index, block)
        for position, block in enumerate(objects(event, "content")):
            self._read_block(position, block)
        self._read_text(delta)
        self._call(index, "", dig(delta, str, "partial_json"))

        message = dig(event, dict, "message") or event
        usage = dig(message, dict, "usage")
        self._read_serving(message)
        self._read_serving(usage)
        self.has_final_usage |= bool(dig(event, dict, "usage"))
        merge(self.usage, usage)

    def bills(self, vendor: "Provider") -> list[tuple[str, Counts]]:
        """The totals leave out compaction, advisors and the models that declined to answer."""
        answers: list[tuple[str, Counts]] = []
        others: list[tuple[str, Counts]] = []
        for each in objects(self.usage, "iterations"):
            bill = dig(each, str, "model")[:256], extract(each, self.flavor, vendor, self.provider)
            is_answer = each.get("type") in ("message", "fallback_message")
            (answers if is_answer else others).append(bill)
        totals = self.counts(vendor)
        if len(answers) < 2:
            return [(self.model, totals), *others]
        answers[-1][1]["web_searches"] = totals["web_searches"]
        return [(model or self.model, counts) for model, counts in answers[::-1]] + others

    def _read_block(self, index: int, block: Json) -> None:
        self._read_text(block)
        arguments = dig(block, dict, "input")
        self._call(index, dig(block, str, "name"), json.dumps(arguments) if arguments else "")

    def _read_text(self, source: Json) -> None:
        self.reply.add(dig(source, str, "text"))
        # A signature holds the thinking that is not shown, encrypted.
        self._measure(*(dig(source, str, key) for key in ("thinking", "signature", "data")))


class Gemini(Format):
    provider, flavor, history_key = "gemini", "gemini", "contents"

    def __init__(self) -> None:
        super().__init__()
        self._has_finished = False

    def prompt(self, request: Json) -> str:
        return super().prompt(dig(request, dict, "request") or request)

    def read(self, event: Json) -> None:
        event = dig(event, dict, "response") or event  # Code Assist wraps both directions.
        self.model = dig(event, str, "modelVersion")[:256] or self.model
        self._has_finished |= "blockReason" in dig(event, dict, "promptFeedback")
        for candidate in objects(event, "candidates"):
            self._has_finished |= "finishReason" in candidate
            for part in objects(candidate, "content", "parts"):
                self._read_part(part)
            if queries := len(dig(candidate, list, "groundingMetadata", "webSearchQueries")):
                # Before Gemini 3, the fee is for the prompt and not for each query.
                self.searches["web_searches"] = 1 if self.model.startswith("gemini-2") else queries
        if usage := dig(event, dict, "usageMetadata"):
            self.has_final_usage |= self._has_finished
            merge(self.usage, usage)
            # Vertex says ON_DEMAND_PRIORITY where Gemini's own API says priority.
            if tier := dig(usage, str, "serviceTier") or dig(usage, str, "trafficType"):
                self.options["service_tier"] = tier.lower().rpartition("_")[2]

    def _read_part(self, part: Json) -> None:
        self._measure(dig(part, str, "thoughtSignature"))
        (self._measure if part.get("thought") else self.reply.add)(dig(part, str, "text"))
        if call := dig(part, dict, "functionCall"):
            arguments = json.dumps(dig(call, dict, "args"))
            self._call(len(self._calls), dig(call, str, "name"), arguments)
