"""Storing text that holds secrets, with a reference in the place of each.

A reference stands between NULs. It is a secret's name, then the numbers of a part and an encoding
unless it is the whole value, and then a start and an end if it is only a piece of that.
"""

import os
from collections.abc import Mapping
from functools import lru_cache

from hutch.core.scrubbing import finder_of
from hutch.core.secret_forms import numbered_forms

_MIN_PIECE_BYTES = 8
"""Text that is a shorter piece of a secret may be that by chance."""

_forms = lru_cache(maxsize=64)(numbered_forms)


def with_references(text: bytes, secrets: Mapping[str, bytes]) -> bytes:
    if len(text) >= _MIN_PIECE_BYTES and any(text in each for each in secrets.values()):
        return _references(text, secrets)
    finder = finder_of(tuple(secrets.values()))
    return finder.replace(text, lambda found: _references(found, secrets))


def resolved(text: bytes, variables: Mapping[str, str]) -> bytes:
    """A reference to a secret that `variables` no longer has gives nothing."""
    pieces = text.split(b"\0")
    pieces[1::2] = (_value(each.decode(), variables) for each in pieces[1::2])
    return b"".join(pieces)


def _references(found: bytes, secrets: Mapping[str, bytes]) -> bytes:
    if len(found) == 1 and found.isspace():
        return found
    if reference := _reference(found, secrets):
        return b"\0%b\0" % reference.encode()
    if len(found) == 1:
        return found
    middle = len(found) // 2  # It is wrapped into lines, or several forms overlap.
    return _references(found[:middle], secrets) + _references(found[middle:], secrets)


def _reference(found: bytes, secrets: Mapping[str, bytes]) -> str | None:
    piece = None
    for name, secret in secrets.items():
        for (part, encoding), form in _forms(secret).items():
            if form == found:
                return f"{name} {part} {encoding}" if part or encoding else name
            if not piece and (start := form.find(found)) >= 0:
                piece = f"{name} {part} {encoding} {start} {start + len(found)}"
    return piece


def _value(reference: str, variables: Mapping[str, str]) -> bytes:
    name, *words = reference.split(" ")
    secret, numbers = os.fsencode(variables.get(name, "")), [*map(int, words)]
    if not numbers or not secret:
        return secret
    form = _forms(secret).get((numbers[0], numbers[1]), b"")
    return form[numbers[2] : numbers[3]] if numbers[2:] else form
