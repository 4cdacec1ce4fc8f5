"""Readers: functions that check one value of a config file and return it normalised."""

import math
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

from hutch.errors import Error

Reader = Callable[[Any], Any]
Table = dict[str, Any]
KeyPath = tuple[str | int, ...]

_TYPE_NAMES: dict[type, str] = {dict: "a table", list: "a list", type(None): "null"}

# The JSON Schema uses these too, and its patterns have no flag for ignoring case.
SIZE = r"(\d+(?:\.\d+)?)\s*(?:([KMGTkmgt])[Ii]?)?[Bb]?"
VARIABLE_NAME = r"[^=\s]+"


class FloatLiteral:
    """A number as it was written, so that a variable set to 3.10 is not 3.1."""

    def __init__(self, written: str) -> None:
        self._written = written

    def __repr__(self) -> str:
        return self._written


class BadValue(Error):
    """A value that a reader refused. Each enclosing `at` adds its key to `path`."""

    path: KeyPath = ()


@contextmanager
def at(*keys: str | int) -> Iterator[None]:
    """Marks an error in the block as being about the value under these keys."""
    try:
        yield
    except Error as error:
        bad = error if isinstance(error, BadValue) else BadValue(error.message, hint=error.hint)
        bad.path = (*keys, *bad.path)
        raise bad from None


def expected(wanted: str, value: object, hint: str | None = None) -> BadValue:
    shown = _TYPE_NAMES.get(type(value)) or f"{value!r:.60}"
    return BadValue(f"expected {wanted}, not {shown}", hint=hint)


def text(value: object) -> str:
    if not isinstance(value, str):
        hint = "Give it a value, or leave it out." if value is None else "Put it in quotes."
        raise expected("text", value, hint)
    if re.search("[\0\ud800-\udfff]", value):
        raise expected("text that a program can be given", value)
    return value


def nonempty_text(value: object) -> str:
    if not text(value).strip():
        raise BadValue("it is empty", hint="Give it a value, or leave it out.")
    return text(value).strip()


def variable_value(value: object) -> str:
    """A number or a boolean counts as text, since people leave the quotes off."""
    if isinstance(value, bool):
        return str(value).lower()
    return text(value) if isinstance(value, dict | list | str | None) else str(value)


def variable_name(value: object) -> str:
    if not re.fullmatch(VARIABLE_NAME, text(value)):
        raise expected("a variable's name", value)
    return text(value)


def boolean(value: object) -> bool:
    if not isinstance(value, bool):
        raise expected("true or false", value)
    return value


def number(value: object) -> float:
    try:
        parsed = float(str(value))
    except ValueError:
        raise expected("a number", value) from None
    if not (math.isfinite(parsed) and 0 <= parsed < 2**63):
        raise expected("a number from 0 up", value)
    return parsed


def integer(value: object) -> int:
    if not number(value).is_integer():
        raise expected("a whole number", value)
    return int(number(value))


def positive(read: Reader) -> Reader:
    def check(value: object) -> Any:
        if not read(value):
            raise expected("more than 0", value, "Leave it out to have no limit.")
        return read(value)

    return check


def port(value: object) -> int:
    if not 0 < integer(value) < 65536:
        raise expected("a port from 1 to 65535", value)
    return integer(value)


def size(value: object) -> int:
    if not (found := re.fullmatch(SIZE, str(value).strip().upper())):
        raise expected('a size such as "512M" or "4G"', value)
    return int(number(float(found[1]) * 1024 ** " KMGT".index(found[2] or " ")))


def one_of(*choices: str) -> Reader:
    def read(value: object) -> object:
        if value not in choices:
            raise expected(" or ".join(f'"{choice}"' for choice in choices), value)
        return value

    return read


def checked(check: Callable[[str], object]) -> Reader:
    """A reader of text that `check` accepts by raising no error."""

    def read(value: object) -> str:
        check(nonempty_text(value))
        return nonempty_text(value)

    return read


def list_of(read_item: Reader) -> Reader:
    def read(value: object) -> list[Any]:
        if not isinstance(value, list):
            raise expected("a list", value, "Put it in square brackets.")
        items = []
        for index, item in enumerate(value):
            with at(index):
                items.append(read_item(item))
        return items

    return read


def map_of(read_key: Reader, read_value: Reader) -> Reader:
    def read(value: object) -> Table:
        entries = {}
        for key, item in any_table(value).items():
            with at(key):
                entries[read_key(key)] = read_value(item)
        return entries

    return read


def table(readers: dict[str, Reader], *, required: Collection[str] = ()) -> Reader:
    def read(value: object) -> Table:
        entries = {}
        for key, item in any_table(value).items():
            with at(key):
                if key not in readers:
                    raise UnknownKey(key, readers)
                entries[key] = readers[key](item)
        for key in required:
            if key not in entries:
                raise BadValue(f"the key `{key}` is missing")
        return entries

    return read


def any_table(value: object) -> Table:
    if not isinstance(value, dict):
        raise expected("a table", value)
    return value


class UnknownKey(BadValue):
    def __init__(self, key: str, known: Collection[str]) -> None:
        from difflib import get_close_matches

        (nearest,) = get_close_matches(key.lower(), known, n=1, cutoff=0)
        super().__init__(
            f"unknown key; the nearest known one is `{nearest}`",
            hint=f"The keys here are {', '.join(known)}.",
        )


def path_name(path: KeyPath) -> str:
    parts = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)
    return "".join(parts).removeprefix(".")
