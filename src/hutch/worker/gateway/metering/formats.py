"""The four APIs. Each reads a request's newest prompt, and a response whole or event by event.

Both come from outside, so no shape is taken for granted.
"""

import json
from typing import Any, ClassVar, TypeVar

from hutch.core.output import HeadAndTail
from hutch.core.prices import Tokens
from hutch.core.records import ToolCall

T = TypeVar("T")
Json = dict[str, Any]

LONGEST_TEXT = 64 << 10
MOST_CALLS = 256


def at(value: object, kind: type[T], *path: str) -> T:
    """What is at `path`, or an empty `kind` if it is missing or something else."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, kind) else kind()


def objects(value: object, *path: str) -> list[Json]:
    return [each for each in at(value, list, *path) if isinstance(each, dict)]


class Text(HeadAndTail):
    def __init__(self, start: str = "") -> None:
        super().__init__(LONGEST_TEXT)
        self.add(start)

    def add(self, piece: str) -> None:
        self.write(piece.encode(errors="replace"))


class Format:
    provider: ClassVar[str]
    history: ClassVar[str]
    """The request's key for the conversation so far."""

    def __init__(self) -> None:
        self.reply = Text()
        self.tokens = Tokens()
        self.counted = False
        """Whether the provider's final count has come."""
        self._calls: dict[object, tuple[str, Text]] = {}

    def prompt(self, request: Json) -> str:
        """What the user has just said; nothing in a turn that only brings tool results."""
        if text := at(request, str, self.history) or at(request, str, "prompt"):
            return text
        said = [
            message
            for message in objects(request, self.history)
            if message.get("role") not in ("system", "developer")
        ]
        last = said[-1] if said else {}
        if last.get("role", "user") != "user":
            return ""
        parts = objects(last, "content") or objects(last, "parts")
        return at(last, str, "content") or "\n".join(
            filter(None, (at(p, str, "text") for p in parts))
        )

    def read(self, event: Json) -> None:
        raise NotImplementedError

    @property
    def calls(self) -> list[ToolCall]:
        return [ToolCall(name, text.text() or "{}") for name, text in self._calls.values()]

    @property
    def written(self) -> int:
        return self.reply.total + sum(text.total for _, text in self._calls.values())

    def _call(self, key: object, name: str, arguments: str) -> None:
        """Begin a tool call, or add to the arguments of the one under `key`."""
        if key in self._calls:
            self._calls[key][1].add(arguments)
        elif name and len(self._calls) < MOST_CALLS:
            self._calls[key] = Text(name[:256]).text(), Text(arguments)


class Chat(Format):
    provider, history = "openai", "messages"

    def read(self, event: Json) -> None:
        for choice in objects(event, "choices"):
            message = at(choice, dict, "delta") or at(choice, dict, "message")
            self.reply.add(at(message, str, "content") or at(choice, str, "text"))
            for place, call in enumerate(objects(message, "tool_calls")):
                key = at(choice, int, "index"), at(call, int, "index") if "index" in call else place
                function = at(call, dict, "function") or at(call, dict, "custom")
                arguments = at(function, str, "arguments") or at(function, str, "input")
                self._call(key, at(function, str, "name"), arguments)
        if usage := at(event, dict, "usage"):
            self.counted = True
            self.tokens = Tokens(
                input=_count(usage, "prompt_tokens"),
                # Gemini's compatible endpoint counts thinking in the total only.
                output=max(
                    _count(usage, "completion_tokens"),
                    _count(usage, "total_tokens") - _count(usage, "prompt_tokens"),
                ),
                cache_read=_count(usage, "prompt_tokens_details", "cached_tokens"),
            )


class Responses(Format):
    provider, history = "openai", "input"

    def read(self, event: Json) -> None:
        kind = at(event, str, "type")
        if kind == "response.output_text.delta":
            self.reply.add(at(event, str, "delta"))
        elif kind == "response.output_item.done":
            self._read_call(at(event, dict, "item"))
        elif not kind:
            for item in objects(event, "output"):
                self._read_call(item)
                for part in objects(item, "content") if item.get("type") == "message" else ():
                    self.reply.add(at(part, str, "text"))
        if usage := at(event, dict, "response", "usage") or at(event, dict, "usage"):
            self.counted = True
            self.tokens = Tokens(
                input=_count(usage, "input_tokens"),
                output=_count(usage, "output_tokens"),
                cache_read=_count(usage, "input_tokens_details", "cached_tokens"),
                cache_write=_count(usage, "input_tokens_details", "cache_write_tokens"),
            )

    def _read_call(self, item: Json) -> None:
        if (kind := at(item, str, "type")).endswith("_call"):
            arguments = at(item, str, "arguments") or at(item, str, "input")
            action = at(item, dict, "action") or at(item, dict, "operation")
            name = at(item, str, "name") or kind.removesuffix("_call")
            self._call(len(self._calls), name, arguments or json.dumps(action))


class Anthropic(Format):
    provider, history = "anthropic", "messages"

    def __init__(self) -> None:
        super().__init__()
        self._usage: dict[str, int] = {}

    def read(self, event: Json) -> None:
        index = at(event, int, "index")
        if block := at(event, dict, "content_block"):
            self._read_block(index, block)
        for place, block in enumerate(objects(event, "content")):
            self._read_block(place, block)
        self.reply.add(at(event, str, "delta", "text"))
        self._call(index, "", at(event, str, "delta", "partial_json"))

        # Counts are running totals, and a later event may leave out those that have not changed.
        usage = at(event, dict, "message", "usage") or at(event, dict, "usage")
        self.counted |= bool(at(event, dict, "usage"))
        for key in usage:
            self._usage[key] = max(_count(self._usage, key), _count(usage, key))
        read = _count(self._usage, "cache_read_input_tokens")
        written = _count(self._usage, "cache_creation_input_tokens")
        self.tokens = Tokens(
            input=_count(self._usage, "input_tokens") + read + written,
            output=_count(self._usage, "output_tokens"),
            cache_read=read,
            cache_write=written,
        )

    def _read_block(self, index: int, block: Json) -> None:
        self.reply.add(at(block, str, "text"))
        arguments = at(block, dict, "input")
        self._call(index, at(block, str, "name"), json.dumps(arguments) if arguments else "")


class Gemini(Format):
    provider, history = "gemini", "contents"

    def prompt(self, request: Json) -> str:
        return super().prompt(at(request, dict, "request") or request)

    def read(self, event: Json) -> None:
        event = at(event, dict, "response") or event  # Code Assist wraps both directions.
        for candidate in objects(event, "candidates"):
            self.counted |= "finishReason" in candidate and "usageMetadata" in event
            for part in objects(candidate, "content", "parts"):
                if not part.get("thought"):
                    self.reply.add(at(part, str, "text"))
                if call := at(part, dict, "functionCall"):
                    arguments = json.dumps(at(call, dict, "args"))
                    self._call(len(self._calls), at(call, str, "name"), arguments)
        if usage := at(event, dict, "usageMetadata"):
            self.tokens = Tokens(
                input=_count(usage, "promptTokenCount") + _count(usage, "toolUsePromptTokenCount"),
                output=_count(usage, "candidatesTokenCount") + _count(usage, "thoughtsTokenCount"),
                cache_read=_count(usage, "cachedContentTokenCount"),
            )


def _count(usage: Json, *path: str) -> int:
    return min(max(0, int(at(usage, int, *path))), 1 << 40)
