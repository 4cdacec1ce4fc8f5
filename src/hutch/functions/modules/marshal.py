"""Encoding values for a module's container. Objects stay here, and it gets a number for each."""

import base64
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from hutch.errors import InvalidInput
from hutch.functions.types import object_type

_FIELDS = {
    "Environment": ("id",),
    "Result": ("exit_code", "stdout", "stderr", "timed_out", "step"),
    "File": ("path",),
    "Service": ("name",),
    "Model": ("name",),
}
"""What module code reads as attributes."""


class Marshaller:
    """Lasts for one call, so a module can use only the objects of that call."""

    def __init__(self, numbers: Iterator[int]) -> None:
        self._numbers = numbers
        self._objects: dict[int, object] = {}

    def encode(self, value: Any) -> Any:
        if kind := object_type(value):
            self._objects[number := next(self._numbers)] = value
            fields = {name: getattr(value, name) for name in _FIELDS.get(kind, ())}
            return {"object": number, "type": kind, "fields": self.encode(fields)}
        match value:
            case None | str() | int() | float():
                return value
            case bytes():
                return {"bytes": base64.b64encode(value).decode()}
            case list() | tuple():
                return [self.encode(item) for item in value]
            case Mapping():
                return {"dict": [[key, self.encode(item)] for key, item in value.items()]}
            case Struct():
                return self.encode(asdict(value))
        return str(value)

    def decode(self, value: Any) -> Any:
        try:
            return self._decode(value)
        except (ValueError, TypeError, RecursionError):
            raise InvalidInput("a module sent a malformed value") from None

    def _decode(self, value: Any) -> Any:
        match value:
            case {"object": int(number)} if number in self._objects:
                return self._objects[number]
            case {"object": _}:
                raise InvalidInput(
                    "a module used an object that this call was not given",
                    hint="Pass objects as arguments; they do not last from one call to the next.",
                )
            case {"bytes": str(text)}:
                return base64.b64decode(text)
            case {"dict": list(pairs)}:
                return {key: self._decode(item) for key, item in pairs}
            case dict():
                raise ValueError
            case list():
                return [self._decode(item) for item in value]
        return value
