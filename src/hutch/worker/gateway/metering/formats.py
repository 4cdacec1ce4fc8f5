"""A parser for each model API: the request's newest prompt, and the response or its events.

Both are untrusted, so no shape of JSON is assumed.
"""

import json
from typing import Any, ClassVar, TypeVar

from hutch.core.output import HeadAndTail
from hutch.core.prices import Tokens
from hutch.core.records import ToolCall

T = TypeVar("T")
Json = dict[str, Any]

_MAX_TEXT_BYTES = 64 << 10
_MAX_TOOL_CALLS = 256


def dig(value: object, kind: type[T], *path: str) -> T:
    """What is at `path`, or an empty `kind` if it is missing or something else."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, kind) else kind()


def objects(value: object, *path: str) -> list[Json]:
    return [each for each in dig(value, list, *path) if isinstance(each, dict)]


class Text(HeadAndTail):
    def __init__(self, start: str = "") -> None:
        super().__init__(_MAX_TEXT_BYTES)
        self.add(start)

    def add(self, chunk: str) -> None:
        self.write(chunk.encode(errors="replace"))


class Format:
    provider: ClassVar[str]
    history_key: ClassVar[str]
    """The request's key for the conversation so far."""

    def __init__(self) -> None:
        self.reply = Text()
        self.tokens = Tokens()
        self.has_final_usage = False
        """Whether the provider's final token count has arrived."""
        self._calls: dict[object, tuple[str, Text]] = {}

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

    @property
    def calls(self) -> list[ToolCall]:
        return [ToolCall(name, text.text() or "{}") for name, text in self._calls.values()]

    @property
    def output_bytes(self) -> int:
        return self.reply.total + sum(text.total for _, text in self._calls.values())

    def _call(self, key: object, name: str, arguments: str) -> None:
        """Begin a tool call, or add to the arguments of the one under `key`."""
        if key in self._calls:
            self._calls[key][1].add(arguments)
        elif name and len(self._calls) < _MAX_TOOL_CALLS:
            self._calls[key] = Text(name[:256]).text(), Text(arguments)


class Chat(Format):
    provider, history_key = "openai", "messages"

    def read(self, event: Json) -> None:
        for choice in objects(event, "choices"):
            message = dig(choice, dict, "delta") or dig(choice, dict, "message")
            self.reply.add(dig(message, str, "content") or dig(choice, str, "text"))
            for position, call in enumerate(objects(message, "tool_calls")):
                key = (
                    dig(choice, int, "index"),
                    dig(call, int, "index") if "index" in call else position,
                )
                function = dig(call, dict, "function") or dig(call, dict, "custom")
                arguments = dig(function, str, "arguments") or dig(function, str, "input")
                self._call(key, dig(function, str, "name"), arguments)
        if usage := dig(event, dict, "usage"):
            self.has_final_usage = True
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
    provider, history_key = "openai", "input"

    def read(self, event: Json) -> None:
        kind = dig(event, str, "type")
        if kind == "response.output_text.delta":
            self.reply.add(dig(event, str, "delta"))
        elif kind == "response.output_item.done":
            self._read_call(dig(event, dict, "item"))
        elif not kind:
            for item in objects(event, "output"):
                self._read_call(item)
                for part in objects(item, "content") if item.get("type") == "message" else ():
                    self.reply.add(dig(part, str, "text"))
        if usage := dig(event, dict, "response", "usage") or dig(event, dict, "usage"):
            self.has_final_usage = True
            self.tokens = Tokens(
                input=_count(usage, "input_tokens"),
                output=_count(usage, "output_tokens"),
                cache_read=_count(usage, "input_tokens_details", "cached_tokens"),
                cache_write=_count(usage, "input_tokens_details", "cache_write_tokens"),
            )

    def _read_call(self, item: Json) -> None:
        if (kind := dig(item, str, "type")).endswith("_call"):
            arguments = dig(item, str, "arguments") or dig(item, str, "input")
            action = dig(item, dict, "action") or dig(item, dict, "operation")
            name = dig(item, str, "name") or kind.removesuffix("_call")
            self._call(len(self._calls), name, arguments or json.dumps(action))


class Anthropic(Format):
    provider, history_key = "anthropic", "messages"

    def __init__(self) -> None:
        super().__init__()
        self._usage: dict[str, int] = {}

    def read(self, event: Json) -> None:
        index = dig(event, int, "index")
        if block := dig(event, dict, "content_block"):
            self._read_block(index, block)
        for position, block in enumerate(objects(event, "content")):
            self._read_block(position, block)
        self.reply.add(dig(event, str, "delta", "text"))
        self._call(index, "", dig(event, str, "delta", "partial_json"))

        # Counts are running totals, and a later event may leave out those that have not changed.
        usage = dig(event, dict, "message", "usage") or dig(event, dict, "usage")
        self.has_final_usage |= bool(dig(event, dict, "usage"))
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
        self.reply.add(dig(block, str, "text"))
        arguments = dig(block, dict, "input")
        self._call(index, dig(block, str, "name"), json.dumps(arguments) if arguments else "")


class Gemini(Format):
    provider, history_key = "gemini", "contents"

    def prompt(self, request: Json) -> str:
        return super().prompt(dig(request, dict, "request") or request)

    def read(self, event: Json) -> None:
        event = dig(event, dict, "response") or event  # Code Assist wraps both directions.
        for candidate in objects(event, "candidates"):
            self.has_final_usage |= "finishReason" in candidate and "usageMetadata" in event
            for part in objects(candidate, "content", "parts"):
                if not part.get("thought"):
                    self.reply.add(dig(part, str, "text"))
                if call := dig(part, dict, "functionCall"):
                    arguments = json.dumps(dig(call, dict, "args"))
                    self._call(len(self._calls), dig(call, str, "name"), arguments)
        if usage := dig(event, dict, "usageMetadata"):
            self.tokens = Tokens(
                input=_count(usage, "promptTokenCount") + _count(usage, "toolUsePromptTokenCount"),
                output=_count(usage, "candidatesTokenCount") + _count(usage, "thoughtsTokenCount"),
                cache_read=_count(usage, "cachedContentTokenCount"),
            )


def _count(usage: Json, *path: str) -> int:
    return min(max(0, int(dig(usage, int, *path))), 1 << 40)
