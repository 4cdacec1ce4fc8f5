"""Checking arguments that no request carries; those in a request are checked by the worker."""

import msgspec

from hutch.errors import InvalidInput


def check_type(name: str, value: object, expected: object) -> None:
    try:
        msgspec.convert(value, expected)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"wrong argument `{name}`: {error}") from None


def check_size(name: str, value: object) -> None:
    if not isinstance(value, int) or value < 0:
        raise InvalidInput(f"`{name}` is a number of bytes from 0 up, not {value!r}")
