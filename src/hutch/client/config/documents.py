"""A config file's text, its values, and the line that each stands on."""

import bisect
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hutch.client.config.values import BadValue, KeyPath, Written, path_name
from hutch.core.text import size_text
from hutch.errors import ConfigError

LARGEST = 256 << 10

_STRING = r'"(?:[^"\\\n]|\\.)*+"'


class Document:
    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.text = text

    def values(self) -> Any:
        try:
            return self._parse()
        except RecursionError:
            line = 1 + max(enumerate(self.text.split("\n")), key=lambda each: len(each[1]))[0]
            raise self.error(line, "it is nested too deeply") from None
        except ValueError as error:
            # Both parsers end their message with the place.
            message, *place = re.split(r":? \(?(?:at )?line (\d+),? column", str(error))
            line = int(place[0]) if place else self.text.rstrip().count("\n") + 1
            raise self.error(line, message[:1].lower() + message[1:]) from None

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Turns a bad value into an error with this file's name and the value's line."""
        try:
            yield
        except BadValue as bad:
            key = f"{path_name(bad.path)}: " if bad.path else ""
            raise self.error(self.line_of(bad.path), key + bad.message, bad.hint) from None

    def error(self, line: int, message: str, hint: str | None = None) -> ConfigError:
        return ConfigError(
            f"{self.name}, line {line}: {message}", hint=hint or "Correct it, then try again."
        )

    def line_of(self, path: KeyPath) -> int:
        raise NotImplementedError

    def _parse(self) -> Any:
        raise NotImplementedError


class Toml(Document):
    def _parse(self) -> Any:
        import tomllib

        return tomllib.loads(self.text, parse_float=Written)

    def line_of(self, path: KeyPath) -> int:
        """The parser keeps no places, so find the shortest start of the file that has the key."""
        lines = self.text.split("\n")

        def start_has_key(length: int) -> bool | None:
            for ending in ("", "]", '"""', "'''"):
                with suppress(ValueError):
                    start = Toml(self.name, "\n".join([*lines[:length], ending]))
                    return _has(start._parse(), path)
            return None

        def has_key(length: int) -> bool:
            answers = map(start_has_key, range(length, min(length + 20, len(lines) + 1)))
            return next((answer for answer in answers if answer is not None), True)

        return max(1, bisect.bisect_left(range(len(lines)), True, key=has_key))


class Json(Document):
    """With comments and trailing commas."""

    def _parse(self) -> Any:
        import json

        return json.loads(self._plain(), parse_float=Written, strict=False)

    def line_of(self, path: KeyPath) -> int:
        place: list[str | int] = []
        text = self._plain()
        for token in re.finditer(rf'({_STRING})\s*:|{_STRING}|[^\s"\[\]{{}},]+|\S', text):
            if token[1]:
                place[-1] = token[1][1:-1]
            elif token[0] == ",":
                place[-1] = place[-1] + 1 if isinstance(place[-1], int) else ""
                continue
            elif token[0] in "]}":
                place.pop()
                continue
            if tuple(place) == path:
                return text.count("\n", 0, token.start()) + 1
            if token[0] in "[{":
                place.append(0 if token[0] == "[" else "")
        return self.line_of(path[:-1]) if path else 1

    def _plain(self) -> str:
        """Plain JSON, with every value on the line that it was on."""
        text = self.text
        for extra in (r"//[^\n]*|/\*.*?(?:\*/|\Z)", r",(?=\s*+[\]}])"):
            text = re.sub(
                rf"({_STRING})|{extra}",
                lambda found: found[1] or " " + "\n" * found[0].count("\n"),
                text,
                flags=re.DOTALL,
            )
        return text


def read_document(file: Path, name: str) -> Document:
    kind = Json if file.suffix == ".json" else Toml
    if not file.is_file():
        raise ConfigError(f"{name} is not a file", hint="Remove it, or put a file in its place.")
    try:
        with file.open("rb") as opened:
            data = opened.read(LARGEST + 1)
    except OSError as error:
        raise ConfigError(f"{name} cannot be read: {error.strerror}") from None
    if len(data) > LARGEST:
        raise kind(name, "").error(
            data.count(b"\n") + 1,
            f"the file grows past {size_text(LARGEST)} here",
            "Move long commands into scripts.",
        )
    try:
        return kind(name, data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise kind(name, "").error(line, "it is not UTF-8", "Save the file as UTF-8.") from None


def _has(values: Any, path: KeyPath) -> bool:
    try:
        for key in path:
            values = values[key]
    except (LookupError, TypeError):
        return False
    return True
