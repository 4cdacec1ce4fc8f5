"""The byte strings by which a secret shows: itself, its parts, and their usual encodings."""

import base64
import json
import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote_from_bytes

from hutch.core.credentials import parts_of

_MIN_ENCODED_BYTES = 6
"""The base64 or hex of a shorter value would turn up by chance."""
_MAX_ENCODED_PARTS = 8
"""Each form costs a pass over all output, and a private key has dozens of lines."""
_URL_SAFE = bytes.maketrans(b"+/", b"-_")


class Forms(NamedTuple):
    whole: set[bytes]
    derived: set[bytes]
    """Parts, and escaped forms."""
    wrapped: set[bytes]
    """Base64 and hex, which programs break with spaces and newlines."""


def forms_of(secret: bytes) -> Forms:
    # A terminal turns each newline into two characters.
    whole = {secret, secret.replace(b"\n", b"\r\n")}
    if len(words := secret.split()) > 1:
        # Without quotes, a shell makes an argument of each word, and `echo` joins them again.
        whole |= {b" ".join(words), b"\0".join(words)}
    texts = parts_of(secret.decode(errors="replace"))
    parts = {each.encode(errors="replace") for each in texts} - whole
    forms = Forms(whole, set(parts), set())
    for value in (secret, *(parts if len(parts) <= _MAX_ENCODED_PARTS else ())):
        if len(value) >= _MIN_ENCODED_BYTES:
            forms.derived.update({*_escaped(value)} - whole)
            forms.wrapped.update(_wrapped(value))
    return forms


def numbered_forms(secret: bytes) -> dict[tuple[int, int], bytes]:
    """The forms by part and encoding, so that a number means the same for a renewed secret.

    Journals store these numbers: add new encodings at the end.
    """
    parts = (each.encode(errors="replace") for each in parts_of(secret.decode(errors="replace")))
    in_order = sorted(set(parts) - {secret}, key=lambda part: (secret.find(part), len(part), part))
    return {
        (part, encoding): form
        for part, value in enumerate((secret, *in_order))
        for encoding, form in enumerate((value, *_wrapped(value), *_escaped(value)))
    }


def _wrapped(value: bytes) -> Iterator[bytes]:
    yield from (value.hex().encode(), value.hex().upper().encode(), *_base64(value))


def _escaped(value: bytes) -> Iterator[bytes]:
    # What Python, JavaScript's two functions and forms leave as it is.
    for safe in ("", "/", "!'()*", "!#$&'()*+,/:;=?@", "*"):
        escaped = quote_from_bytes(value, safe)
        lower = re.sub("%..", lambda found: found[0].lower(), escaped)
        yield from (each.encode() for each in (escaped, lower, escaped.replace("%20", "+")))
    text = value.decode(errors="replace")
    for only_ascii in (True, False):
        escaped = json.dumps(text, ensure_ascii=only_ascii)[1:-1]
        as_in_go = re.sub("[<>&]", lambda found: f"\\u{ord(found[0]):04x}", escaped)
        yield from (each.encode() for each in (escaped, escaped.replace("/", "\\/"), as_in_go))
    if "'" in text:
        yield from (shlex.quote(text)[1:-1].encode(), value.replace(b"'", b"'\\''"))


def _base64(value: bytes) -> Iterator[bytes]:
    """The value alone, and at each alignment the characters that its neighbours do not affect."""
    yield from (base64.b64encode(value), base64.b64encode(value + b"\n"))
    for offset, first in enumerate((0, 2, 3)):
        stable = base64.b64encode(bytes(offset) + value)[first : (offset + len(value)) * 4 // 3]
        yield from (stable, stable.translate(_URL_SAFE))
