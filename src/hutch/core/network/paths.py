"""Matching URL paths, which different servers decode and normalize differently.

Allow rules match strictly and deny rules loosely, so that no encoding of a path gets past either.
"""

import re
from fnmatch import fnmatchcase
from unicodedata import normalize
from urllib.parse import unquote

_UNRESERVED = re.compile(r"%(?:2[DE]|3[0-9]|[46][1-9A-F]|[57][0-9A]|5F|7E)", re.IGNORECASE)
_AMBIGUOUS = re.compile(r"[\x00-\x1f\x7f\\]|%[0-9a-f]{2}|%u[0-9a-f]{4}|/\.[. ]*(?:[/;?#]|$)")


def is_unambiguous(path: str) -> bool:
    """False if some server could resolve the path to one outside the folders that it names."""
    return path.startswith("/") and "#" not in path and not _AMBIGUOUS.search(_decoded(path))


def matches_strictly(pattern: str, path: str) -> bool:
    return _glob(_strict(pattern), _strict(path))


def matches_loosely(pattern: str, path: str) -> bool:
    pattern = _loose(pattern)
    decoded = _decoded(path)
    variants = (path, re.split("[?#]", decoded)[0], decoded.partition(";")[0])
    return any(_glob(pattern, bare) or _glob(pattern, bare + "/") for bare in map(_loose, variants))


def _glob(pattern: str, text: str) -> bool:
    """Only `*` is special."""
    return fnmatchcase(text, re.sub(r"[\[?]", r"[\g<0>]", pattern))


def _strict(path: str) -> str:
    return _UNRESERVED.sub(lambda found: unquote(found[0]), path)


def _decoded(path: str) -> str:
    return normalize("NFKC", unquote(unquote(path))).casefold()


def _loose(path: str) -> str:
    segments = (each.partition(";")[0].rstrip(". ") for each in _decoded(path).split("/"))
    return "".join(f"/{each}" for each in segments if each)
