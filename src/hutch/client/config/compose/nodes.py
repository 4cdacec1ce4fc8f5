"""A compose file's YAML as values that know their file and line.

Every scalar is text, as it is after interpolation, and is converted where it is used.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from hutch.client.config.documents import Document
from hutch.client.config.readers import Reader
from hutch.core.text import one_line
from hutch.errors import ConfigError, Error

SECRET_MARK = "\0"
"""Stands on both sides of a secret's name, in the place of its value. No file can hold it."""

_MOST_LEVELS = 50
_MOST_VALUES = 200_000
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|\d+)")
_DECIMAL = re.compile(r"[-+]?(\d{1,15}\.\d*|\.\d+)")

T = TypeVar("T")


class Place(NamedTuple):
    file: str
    line: int
    key: str = ""

    def error(self, message: str, hint: str | None = None) -> ConfigError:
        text = one_line(f"{self.key}: {message}" if self.key else message, 400)
        return ConfigError(
            f"{one_line(self.file)}, line {self.line}: {text}",
            hint=hint or "Correct it, then try again.",
        )


class Text(str):
    place: Place
    written: str
    """As the file has it, before interpolation."""
    is_private: bool
    """Whether some of it is from outside the repository, so that no error may show it."""

    def __new__(
        cls, value: str, place: Place, written: str | None = None, is_private: bool = False
    ) -> "Text":
        self = super().__new__(cls, value)
        self.place, self.is_private = place, is_private
        self.written = value if written is None else written
        return self

    def part(self, value: str) -> "Text":
        """Other text from the same place."""
        written = value if self.written == self else self.written
        return Text(value, self.place, written, self.is_private)


class Map(dict[str, Any]):
    def __init__(self, place: Place, entries: Any = (), replaced: Any = ()) -> None:
        super().__init__(entries)
        self.place = place
        self.replaced: set[str] = set(replaced)
        """The keys with `!reset` or `!override`, whose earlier values do not count."""


class Seq(list[Any]):
    def __init__(self, place: Place, items: Any = ()) -> None:
        super().__init__(items)
        self.place = place


_KINDS: dict[type, str] = {Text: "text", Map: "a mapping", Seq: "a list"}


def expect(node: Any, kind: type[T]) -> T:
    if not isinstance(node, kind):
        hint = "Put it in quotes." if kind is Text else "Check its indentation and its dashes."
        raise node.place.error(f"expected {_KINDS[kind]}, not {_KINDS[type(node)]}", hint)
    return node


def required(node: Map, key: str) -> Text:
    if not node.get(key):
        raise node.place.error(f"the key `{key}` is missing")
    return expect(node[key], Text)


def section(node: Map, key: str) -> Map:
    """The mapping under a key, which is empty if the key has no value."""
    return Map(node.place) if node.get(key) is None else expect(node[key], Map)


def listed(node: Any) -> list[Any]:
    """The items of a list, or a single text as a list of one."""
    return [] if node is None else [node] if isinstance(node, Text) else expect(node, Seq)


def texts(node: Any) -> list[Text]:
    return [expect(each, Text) for each in listed(node)]


def read(node: Any, reader: Reader = str) -> Any:
    """Text as `reader` returns it. This is for values that are stored, so none is a secret."""
    if SECRET_MARK in expect(node, Text):
        raise node.place.error(
            "a credential cannot be used here, because the value goes into the records",
            "Credentials can be in variables, commands, health checks, configs and secrets.",
        )
    with located(node):
        return reader(str(node))


@contextmanager
def located(node: Text) -> Iterator[None]:
    """Gives an error the place of the text that it is about."""
    try:
        yield
    except Error as error:
        message = error.message
        if node.is_private:
            message = "the value that it gets from outside the repository is not valid"
        elif "$" in node.written:
            message += f". It comes from `{node.written}`: are its variables set?"
        raise node.place.error(message, error.hint) from None


def load(document: Document, *, is_private: bool) -> list[Map]:
    """The YAML documents of a file."""
    try:
        found = _Builder(document, is_private).documents()
    except MarkedYAMLError as error:
        mark = error.problem_mark
        if error.context_mark and re.search("simple key|quoted scalar", error.context or ""):
            mark = error.context_mark  # The parser notices only further on.
        line = min(mark.line, document.text.rstrip().count("\n")) + 1
        problem = " ".join(filter(None, (error.context, error.problem)))
        hint = "Indent with spaces, not tabs." if "'\\t'" in problem else None
        if line > 1 and document.invisible_character_hint(line - 1):
            line -= 1  # A no-break space after a colon joins its line to the next.
        hint = hint or document.invisible_character_hint(line)
        raise Place(document.name, line).error(problem, hint) from None
    except ReaderError as error:
        line = document.text.count("\n", 0, error.position) + 1
        raise Place(document.name, line).error("it has a control character") from None
    except (YAMLError, ValueError, OverflowError, AssertionError):
        raise Place(document.name, 1).error("it is not valid YAML") from None
    return [expect(each, Map) for each in found if each is not None]


class _Anchored(NamedTuple):
    value: Any
    tag: str | None
    size: int
    levels: int


class _Builder:
    """Works from the parser's events, so that a bound stops a file before it is all parsed."""

    def __init__(self, document: Document, is_private: bool) -> None:
        self._name = document.name
        self._is_private = is_private
        self._events = YAML(typ="safe", pure=True).parse(document.text)
        self._anchors: dict[str, _Anchored] = {}
        self._size = 0
        self._deepest = 0

    def documents(self) -> list[Any]:
        starts = (each for each in self._events if isinstance(each, events.NodeEvent))
        return [self._node(each, "", 0)[0] for each in starts]

    def _node(self, event: Any, key: str, level: int) -> tuple[Any, str | None]:
        """A value and its tag."""
        place = Place(self._name, event.start_mark.line + 1, key)
        if isinstance(event, events.AliasEvent):
            if (found := self._anchors.get(event.anchor)) is None:
                raise place.error(f"no anchor &{event.anchor} is complete before this line")
            self._count(place, found.size, level + found.levels)
            return found.value, found.tag
        size, deepest, self._deepest = self._size, self._deepest, 0
        self._count(place, 1, level)
        value: Any
        if isinstance(event, events.ScalarEvent):
            value = self._scalar(event, place)
        elif isinstance(event, events.SequenceStartEvent):
            items = (self._node(each, key, level + 1) for each in self._children())
            value = Seq(place, (it for it, tag in items if it is not None and tag != "!reset"))
        else:
            value = self._mapping(place, level + 1)
        if event.anchor:
            levels = self._deepest - level
            self._anchors[event.anchor] = _Anchored(value, event.tag, self._size - size, levels)
        self._deepest = max(deepest, self._deepest)
        return value, event.tag

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), events.CollectionEndEvent):
            yield event

    def _count(self, place: Place, size: int, level: int) -> None:
        self._size += size
        self._deepest = max(self._deepest, level)
        if level > _MOST_LEVELS:
            raise place._replace(key="").error(f"it is nested more than {_MOST_LEVELS} levels deep")
        if self._size > _MOST_VALUES:
            raise place.error(f"with its aliases, the file grows past {_MOST_VALUES:,} values here")

    def _scalar(self, event: Any, place: Place) -> Text | None:
        value = event.value
        if re.search("[\0\ud800-\udfff]", value):
            raise place.error("it has a character that no program can be given")
        if not event.style and event.tag in (None, "!override"):
            if value in ("", "~", "null", "Null", "NULL"):
                return None
            value = _as_compose_prints(value)
        return Text(value, place, event.value, self._is_private)

    def _mapping(self, place: Place, level: int) -> Map:
        own, inherited = Map(place), Map(place)
        seen: set[str] = set()
        for event in self._children():
            at = place._replace(line=event.start_mark.line + 1)
            if not isinstance(key := self._node(event, place.key, level)[0], Text):
                raise at.error("a key must be text", "Put a value with `{` or `: ` in quotes.")
            if key.written in seen:
                raise at.error(f"the key `{key.written}` is there twice")
            seen.add(name := key.written)
            path = f"{place.key}.{name[:80]}".removeprefix(".")
            value, tag = self._node(next(self._events), path, level)
            if name == "<<" and value is not None:
                for each in reversed(value if isinstance(value, Seq) else [value]):
                    inherited.update(expect(each, Map))
                    inherited.replaced |= each.replaced
                continue
            if tag in ("!reset", "!override"):
                own.replaced.add(name)
            if tag != "!reset":
                own[Text(name, at._replace(key=path), is_private=self._is_private)] = value
        return Map(place, inherited | own, inherited.replaced | own.replaced)


def _as_compose_prints(plain: str) -> str:
    """Without quotes, `True` is true, `010` is 8 and `3.10` is 3.1."""
    if plain in ("True", "TRUE", "False", "FALSE"):
        return plain.lower()
    digits = plain.replace("_", "") if plain[0] != "_" and len(plain) < 20 else ""
    if digits.isascii() and _INTEGER.fullmatch(digits):
        if re.fullmatch(r"[-+]?0\d+", digits):
            return str(int(digits, 10 if re.search("[89]", digits) else 8))
        return str(int(digits, 0))
    if digits.isascii() and _DECIMAL.fullmatch(digits):
        return repr(float(digits)).removesuffix(".0")
    return plain
