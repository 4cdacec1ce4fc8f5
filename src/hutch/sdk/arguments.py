"""Checking arguments that no request carries; those in a request are checked by the worker."""

import msgspec

from hutch.errors import InvalidInput


def check_type(name: str, value: object, expected: object) -> None:
    try:
        msgspec.convert(value, expected)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"wrong argument `{name}`: {error}") from None
