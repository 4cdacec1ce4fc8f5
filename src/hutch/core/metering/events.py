"""The JSON in a model's response. It is untrusted, so no shape is assumed."""

import json
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
Json = dict[str, Any]

MAX_BODY_BYTES = 64 << 20


def parsed(data: bytes | bytearray) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(data)
    return None


def dig(value: object, kind: type[T], *path: str) -> T:
    """What is at `path`, or an empty `kind` if it is missing or something else."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, kind) else kind()


def objects(value: object, *path: str) -> list[Json]:
    return [each for each in dig(value, list, *path) if isinstance(each, dict)]


class Events:
    """The JSON objects of a body: server-sent events, one object, or an array of them."""

    def __init__(self) -> None:
        self.unread_bytes = 0
        """How much was too long to read, or was cut off."""
        self._pending = bytearray()
        self._data = bytearray()
        self._is_json: bool | None = None

    def feed(self, chunk: bytes) -> list[Json]:
        if self._is_json is None and chunk.strip():
            self._is_json = chunk.lstrip()[:1] in (b"{", b"[")
        if (held := len(self._pending) + len(self._data)) > MAX_BODY_BYTES:
            self.unread_bytes += held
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
                events += self._read(self._data)
                self._data.clear()
        return events

    def rest(self) -> list[Json]:
        return self._read(self._pending) if self._is_json else self.feed(b"\n\n")

    def _read(self, data: bytearray) -> list[Json]:
        whole = parsed(data)
        if whole is None and data.strip() != b"[DONE]":
            self.unread_bytes += len(data)
        return objects(whole if isinstance(whole, list) else [whole])
