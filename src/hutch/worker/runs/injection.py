"""Adding the user's messages to the conversation in an agent's model requests.

The agent does not know of them, so each is added to every later request too, at the same place.
That keeps the conversation in order, and the vendor's cache of it valid.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

_LISTS = ("messages", "contents", "input")
_CALL_IDS = ("tool_call_id", "call_id", "tool_use_id", "id")
_TEXTS = ("text", "content", "name")
_MAX_PLACES = 64


class ModelRequest:
    """A request in OpenAI's, Anthropic's or Gemini's format. Raises `ValueError` for others."""

    def __init__(self, body: bytes) -> None:
        self._fields = fields = json.loads(body)
        self._key = next((key for key in _LISTS if isinstance(fields, dict) and key in fields), "")
        if self._key == "input" and isinstance(fields["input"], str) and "model" in fields:
            fields["input"] = [{"role": "user", "content": fields["input"]}]
        self.items: list[dict[str, Any]] = fields[self._key] if self._key else []
        if not (
            isinstance(self.items, list)
            and self.items
            and all(isinstance(item, dict) for item in self.items)
        ):
            raise ValueError("it holds no conversation")
        self.has_tools = bool(fields.get("tools"))
        self.is_continuation = bool(
            fields.get("previous_response_id") or fields.get("conversation")
        )
        """The vendor has stored the earlier turns, with any message that was added to them."""

    @property
    def end(self) -> int:
        """The place for a new message, which is before an answer that the agent has begun."""
        return len(self.items) - (self.items[-1].get("role") in ("assistant", "model"))

    def mark(self, place: int) -> int:
        """Identifies the item before a place, even if the agent has shortened a tool's result."""
        item = self.items[max(place - 1, 0)]
        contents = tuple(_strings(item, _CALL_IDS)) or tuple(_strings(item, _TEXTS))
        return hash((str(item.get("role") or item.get("type")), contents))

    def with_messages(self, messages: list[tuple[int, str]]) -> bytes:
        items = list(self.items)
        for earlier, (place, text) in enumerate(sorted(messages, key=lambda each: each[0])):
            content = {"parts": [{"text": text}]} if self._key == "contents" else {"content": text}
            items.insert(place + earlier, {"role": "user", **content})
        return json.dumps(self._fields | {self._key: items}).encode()


@dataclass
class Message:
    text: str
    places: list[tuple[int, int]] = field(default_factory=list)
    """Where it went in each conversation, such as a subagent's, and the mark of that place."""

    def place_in(self, request: ModelRequest) -> int | None:
        for place, mark in self.places:
            if place <= request.end and request.mark(place) == mark:
                return place
        if self.places and request.is_continuation:
            return None
        self.places = [*self.places[-_MAX_PLACES:], (request.end, request.mark(request.end))]
        return request.end


def _strings(value: Any, keys: tuple[str, ...]) -> Iterator[str]:
    """The strings under those keys, at any depth."""
    if isinstance(value, list):
        for member in value:
            yield from _strings(member, keys)
    elif isinstance(value, dict):
        for key, member in value.items():
            if key in keys and isinstance(member, str):
                yield member
            else:
                yield from _strings(member, keys)
