"""A config file's text, its values, and the line number of each."""

import bisect
import re
import tomllib
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hutch.client.config import mistakes
from hutch.client.config.readers import BadValue, FloatLiteral, KeyPath, UnknownKey, path_name
from hutch.core import jsonc
from hutch.core.text import size_text
from hutch.errors import ConfigError

_MAX_BYTES = 256 << 10
_CURLY = re.compile("[\u2018-\u201f]")


class Document(ABC):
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
            # Both parsers end their message with the position.
            message, *position = re.split(r":? \(?(?:at )?line (\d+),? column", str(error))
            line = int(position[0]) if position else self.text.rstrip().count("\n") + 1
            raise self._syntax_error(line, message[:1].lower() + message[1:]) from None

    def _syntax_error(self, line: int, message: str) -> ConfigError:
        text = self.text.split("\n")[line - 1]
        if self._is_empty():
            return self.error(1, "it is empty", "Put settings in it, or remove it.")
        if text.lstrip().startswith(("```", "~~~")):
            hint = "Remove the fences before and after the settings."
            return self.error(line, "it has a Markdown code fence", hint)
        if not (hint := self.invisible_character_hint(line) or "") and _CURLY.search(text):
            hint = 'Use straight ones, as in "text".'
            message = f"{message}, and the line has curly quotes"
        return self.error(line, message, hint)

    def _is_empty(self) -> bool:
        return not self.text.strip()

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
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

    def invisible_character_hint(self, line: int) -> str | None:
        """Text from a web page often has a no-break space, which looks like any other."""
        for character in self.text.split("\n")[line - 1]:
            if not (character.isascii() or character.isprintable()):
                name = f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()
                return f"The line has the invisible character {name}. Type the line again."
        return None

    @abstractmethod
    def line_of(self, path: KeyPath) -> int: ...

    @abstractmethod
    def _parse(self) -> Any: ...


class Toml(Document):
    """Hutch's own format."""

    def values(self) -> Any:
        values = super().values()
        for path in mistakes.suspects(values):
            self._refuse_if_misplaced(path)
        with self.locating_errors():
            mistakes.require_units(values)
        return values

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        with super().locating_errors():
            try:
                yield
            except UnknownKey as bad:
                self._refuse_if_misplaced(bad.path)
                raise
            except BadValue as bad:
                if len(bad.path) == 2:  # Deeper tables have such keys of their own.
                    self._refuse_if_misplaced(bad.path)
                raise

    def _refuse_if_misplaced(self, path: KeyPath) -> None:
        line = self.line_of(path)
        if bad := mistakes.misplaced(path, self.text.split("\n")[line - 1]):
            raise self.error(line, bad.message, bad.hint) from None

    def _parse(self) -> Any:
        return tomllib.loads(self.text, parse_float=FloatLiteral)

    def line_of(self, path: KeyPath) -> int:
        """tomllib keeps no positions, so find the shortest prefix of the file that has the key."""
        lines = self.text.split("\n")

        def prefix_has_key(length: int) -> bool | None:
            for ending in ("", "]", '"""', "'''"):
                with suppress(ValueError):
                    start = Toml(self.name, "\n".join([*lines[:length], ending]))
                    return _has(start._parse(), path)
            return None

        def has_key(length: int) -> bool:
            answers = map(prefix_has_key, range(length, min(length + 20, len(lines) + 1)))
            return next((answer for answer in answers if answer is not None), True)

        return max(1, bisect.bisect_left(range(len(lines)), True, key=has_key))


class Json(Document):
    """JSON with comments and trailing commas."""

    def _parse(self) -> Any:
        return jsonc.loads(self.text, parse_float=FloatLiteral)

    def error(self, line: int, message: str, hint: str | None = None) -> ConfigError:
        """The readers use TOML's word."""
        return super().error(
            line, re.sub(r"(expected|not) a table", r"\1 an object", message), hint
        )

    def _is_empty(self) -> bool:
        with suppress(ValueError):
            return not jsonc.to_json(self.text).strip()
        return False

    def line_of(self, path: KeyPath) -> int:
        current: list[str | int] = []
        text, string = jsonc.to_json(self.text), jsonc.STRING
        for token in re.finditer(rf'({string})\s*:|{string}|[^\s"\[\]{{}},]+|\S', text):
            if token[1]:
                current[-1] = token[1][1:-1]
            elif token[0] == ",":
                current[-1] = current[-1] + 1 if isinstance(current[-1], int) else ""
                continue
            elif token[0] in "]}":
                current.pop()
                continue
            if tuple(current) == path:
                return text.count("\n", 0, token.start()) + 1
            if token[0] in "[{":
                current.append(0 if token[0] == "[" else "")
        return self.line_of(path[:-1]) if path else 1


def read_document(file: Path, name: str) -> Document:
    if not file.is_file():
        raise ConfigError(f"{name} is not a file", hint="Remove it, or put a file in its place.")
    try:
        with file.open("rb") as opened:
            data = opened.read(_MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{name} cannot be read: {error.strerror}") from None
    return document_of(name, data)


def document_of(name: str, data: bytes) -> Document:
    kind = Json if name.endswith(".json") else Toml
    if len(data) > _MAX_BYTES:
        raise kind(name, "").error(
            data.count(b"\n") + 1,
            f"the file grows past {size_text(_MAX_BYTES)} here",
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
