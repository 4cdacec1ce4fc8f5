"""Readers: functions that check one value of a config file and give it its normal form."""

import math
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

from hutch.errors import Error

Reader = Callable[[Any], Any]
Table = dict[str, Any]
KeyPath = tuple[str | int, ...]

_CONTAINERS: dict[type, str] = {dict: "a table", list: "a list"}
_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([KMGT])I?)?B?")


class Written:
    """A number as it was written, so that a variable set to 3.10 is not 3.1."""

    def __init__(self, written: str) -> None:
        self._written = written

    def __repr__(self) -> str:
        return self._written


class BadValue(Error):
    """Gathers its place in the file on the way up."""

    path: KeyPath = ()


@contextmanager
def at(*keys: str | int) -> Iterator[None]:
    try:
        yield
    except Error as error:
        bad = error if isinstance(error, BadValue) else BadValue(error.message, hint=error.hint)
        bad.path = (*keys, *bad.path)
        raise bad from None


def wrong(value: object, wanted: str, hint: str | None = None) -> BadValue:
    shown = _CONTAINERS.get(type(value)) or f"{value!r:.60}"
    return BadValue(f"expected {wanted}, not {shown}", hint=hint)


def text(value: object) -> str:
    if not isinstance(value, str):
        raise wrong(value, "text", "Put it in quotes.")
    if re.search("[\0\ud800-\udfff]", value):
        raise wrong(value, "text that a program can be given")
    return value


def filled_text(value: object) -> str:
    if not text(value).strip():
        raise BadValue("it is empty", hint="Give it a value, or leave it out.")
    return text(value).strip()


def variable_text(value: object) -> str:
    """People leave the quotes off numbers and switches."""
    if isinstance(value, bool):
        return str(value).lower()
    return text(value) if isinstance(value, dict | list | str | None) else str(value)


def variable_name(value: object) -> str:
    if not re.fullmatch(r"[^=\s]+", text(value)):
        raise wrong(value, "a variable's name")
    return text(value)


def switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise wrong(value, "true or false")
    return value


def amount(value: object) -> float:
    try:
        number = float(str(value))
    except ValueError:
        raise wrong(value, "a number") from None
    if not (math.isfinite(number) and 0 <= number < 2**63):
        raise wrong(value, "a number from 0 up")
    return number


def count(value: object) -> int:
    if not amount(value).is_integer():
        raise wrong(value, "a whole number")
    return int(amount(value))


def positive(read: Reader) -> Reader:
    def check(value: object) -> Any:
        if not read(value):
            raise wrong(value, "more than 0", "Leave it out to have no limit.")
        return read(value)

    return check


def port(value: object) -> int:
    if not 0 < count(value) < 65536:
        raise wrong(value, "a port from 1 to 65535")
    return count(value)


def size(value: object) -> int:
    if not (found := _SIZE.fullmatch(str(value).strip().upper())):
        raise wrong(value, 'a size such as "512M" or "4G"')
    return int(amount(float(found[1]) * 1024 ** " KMGT".index(found[2] or " ")))


def one_of(*choices: str) -> Reader:
    def read(value: object) -> object:
        if value not in choices:
            raise wrong(value, " or ".join(f'"{choice}"' for choice in choices))
        return value

    return read


def checked(check: Callable[[str], object]) -> Reader:
    """Text that `check` raises no error for."""

    def read(value: object) -> str:
        check(filled_text(value))
        return filled_text(value)

    return read


def refined(read: Reader, refine: Reader) -> Reader:
    return lambda value: refine(read(value))


def list_of(read_item: Reader) -> Reader:
    def read(value: object) -> list[Any]:
        if not isinstance(value, list):
            raise wrong(value, "a list", "Put it in square brackets.")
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


def table(readers: dict[str, Reader], *, needs: Collection[str] = ()) -> Reader:
    def read(value: object) -> Table:
        entries = {}
        for key, item in any_table(value).items():
            with at(key):
                if key not in readers:
                    raise UnknownKey(key, readers)
                entries[key] = readers[key](item)
        for key in needs:
            if key not in entries:
                raise BadValue(f"the key `{key}` is missing")
        return entries

    return read


def any_table(value: object) -> Table:
    if not isinstance(value, dict):
        raise wrong(value, "a table")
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
