"""From a file's bytes to what git stores, as its attributes ask."""

import re
from collections.abc import Callable, Iterable, Iterator

from hutch.worker.git.ignores import Attributes

_IDENT = re.compile(rb"\$Id:[^$\n]*\$")
_UNPRINTABLE = bytes(set(range(32)) - set(b"\b\t\n\f\r\x1b")) + b"\x7f"


class WrongEncoding(ValueError):
    """The file is not in the encoding that its `working-tree-encoding` attribute names."""

    def __init__(self, expected: str) -> None:
        super().__init__(f"not {expected}")
        self.expected = expected


class Survey:
    """What a file that is read in chunks has, of all that a conversion depends on."""

    def __init__(self) -> None:
        self._has_crlf = self._has_id = self._has_nul = False

    def follow(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        window = b""
        for chunk in chunks:
            window = window[-3:] + chunk
            self._has_crlf = self._has_crlf or b"\r\n" in window
            self._has_id = self._has_id or b"$Id:" in window
            self._has_nul = self._has_nul or b"\0" in window
            yield chunk

    @property
    def can_be_converted(self) -> bool:
        return self._has_crlf or self._has_id

    def may_change_under(self, attributes: Attributes) -> bool:
        """It converts a sample, which is taken for text unless the file has a NUL."""
        sample = b"\r\n" * self._has_crlf + b"$Id: $" * self._has_id + b"\0" * self._has_nul
        has_encoding = attributes.get(b"working-tree-encoding")
        return bool(has_encoding) or to_git(sample, attributes, bytes) != sample


def to_git(data: bytes, attributes: Attributes, stored: Callable[[], bytes]) -> bytes:
    """`stored` gives the file's version in the index. May raise `WrongEncoding`."""
    if isinstance(encoding := attributes.get(b"working-tree-encoding"), bytes) and encoding:
        data = _as_utf8(data, encoding.decode(errors="replace").upper())
    if b"\r\n" in data and _is_text(data, attributes, stored):
        data = data.replace(b"\r\n", b"\n")
    if attributes.get(b"ident") is True:
        data = _IDENT.sub(b"$Id$", data)
    return data


def can_be_converted(data: bytes) -> bool:
    """Whether any attribute for line ends or for `$Id$` could change these bytes."""
    return b"\r\n" in data or b"$Id:" in data


def possible_forms(data: bytes) -> Iterator[bytes]:
    """What git may store for these bytes, under any attributes for line ends and for `$Id$`."""
    for form in (data, data.replace(b"\r\n", b"\n")):
        yield form
        if b"$Id:" in form:
            yield _IDENT.sub(b"$Id$", form)


def converting(attributes: Attributes) -> list[bytes | bool | None]:
    """The values of those attributes that decide what git stores."""
    names = (b"text", b"crlf", b"eol", b"ident", b"filter", b"working-tree-encoding")
    return [attributes.get(name) for name in names]


def _as_utf8(data: bytes, encoding: str) -> bytes:
    try:
        return data.decode("UTF-16" if encoding == "UTF-16LE-BOM" else encoding).encode()
    except (LookupError, ValueError):
        raise WrongEncoding(encoding) from None


def _is_text(data: bytes, attributes: Attributes, stored: Callable[[], bytes]) -> bool:
    for name in (b"text", b"crlf"):
        value = attributes.get(name)
        if value == b"auto":
            # Git leaves a file alone that was committed with CRLF.
            return not _looks_binary(data) and not (
                b"\r\n" in (old := stored()) and not _looks_binary(old)
            )
        if value in (True, False, b"input"):
            return bool(value)
    return attributes.get(b"eol") in (b"lf", b"crlf")


def _looks_binary(data: bytes) -> bool:
    if b"\0" in data or data.count(b"\r") != data.count(b"\r\n"):
        return True
    rest = data.removesuffix(b"\x1a").translate(None, b"\r\n")
    printable = len(rest.translate(None, _UNPRINTABLE))
    return printable >> 7 < len(rest) - printable
