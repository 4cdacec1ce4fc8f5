"""The placeholder that an environment sees for a secret, and replacing it in a header."""

import base64
import binascii
import re
import zlib
from urllib.parse import quote_from_bytes, unquote_to_bytes

_BASE64 = re.compile(rb"[A-Za-z0-9+/_-]{24,}={0,2}")
_ESCAPED = re.compile(rb"[\w.~%-]+")


def placeholder_for(name: str) -> str:
    """The same in every environment, so that it may be cached or committed."""
    letters = re.sub("[^A-Za-z0-9]", "_", name)
    return f"hutch_placeholder_{letters}_{zlib.crc32(name.encode()):08x}"


def substitute(header: bytes, old: bytes, new: bytes) -> bytes:
    """Replace `old` with `new` in a header's value: literal, in base64, or percent-encoded."""
    if old in header:
        return header.replace(old, new)

    def in_base64(found: re.Match[bytes]) -> bytes:
        text = found[0]
        alphabet = b"-_" if b"-" in text or b"_" in text else b"+/"
        try:
            plain = base64.b64decode(text.rstrip(b"=") + b"==", alphabet)
        except binascii.Error:
            return text
        if old not in plain:
            return text
        swapped = base64.b64encode(plain.replace(old, new), alphabet)
        return swapped.rstrip(b"=") if len(text) % 4 else swapped

    def in_escapes(found: re.Match[bytes]) -> bytes:
        plain = unquote_to_bytes(found[0])
        return quote_from_bytes(plain.replace(old, new), "").encode() if old in plain else found[0]

    header = _BASE64.sub(in_base64, header)
    return _ESCAPED.sub(in_escapes, header) if b"%" in header else header
