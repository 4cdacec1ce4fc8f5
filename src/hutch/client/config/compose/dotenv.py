"""Files of variables, as Compose reads them.

python-dotenv reads another dialect: it has no `$NAME`, `$$` or `NAME: value`, and it interpolates
between single quotes.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hutch.client.config.compose.interpolation import interpolate
from hutch.client.config.compose.nodes import Place
from hutch.client.config.documents import Document
from hutch.errors import Error

_GAP = re.compile(r"(?:\s+|#.*)*+")
_NAME = re.compile(r"(?:export[^\S\n]+)?([\w.\[\]-]+)[^\S\n]*(?:([=:])[^\S\n]*|$)", re.MULTILINE)
_VALUE = re.compile(r""""((?:[^"\\]|\\(?s:.))*+)"|'((?:[^'\\]|\\(?s:.))*+)'|(?!["'])(.*)""")
_ESCAPE = re.compile(r"""\\([abfnrtv$"\\]|0[0-3][0-7]{2})""")
_ESCAPED = dict(zip('abfnrtv"\\', '\a\b\f\n\r\t\v"\\', strict=True)) | {"$": "$$"}


class Assignment(NamedTuple):
    name: str
    template: str | None
    """None for a name alone, which passes on the value that it has already."""
    place: Place


def assignments(document: Document, *, raw: bool = False) -> Iterator[Assignment]:
    """No error shows the file's text, since it may be a credential."""
    text = re.sub(r"\r\n?", "\n", document.text)
    position, counted, line = 0, 0, 1
    while (gap := _GAP.match(text, position)) and (position := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, position), position
        place = Place(document.name, line)
        if not (name := _NAME.match(text, position)):
            raise place.error("expected NAME=value", document.invisible_character_hint(line))
        template, position = None, name.end()
        if name[2] and raw:
            end = text.find("\n", position)
            position = len(text) if end < 0 else end
            template = text[name.end(2) : position].replace("$", "$$")
        elif name[2]:
            if not (value := _VALUE.match(text, position)):
                raise place.error("the quote that opens here is never closed")
            template, position = _template(*value.groups()), value.end()
        if "\0" in (template or ""):
            raise place.error("it has a null character")
        yield Assignment(name[1], template, place)


def values_in(document: Document) -> dict[str, str]:
    """The variables of a file by itself. One that needs a value from elsewhere is left out."""
    values: dict[str, str] = {}
    size = 0
    for name, template, place in assignments(document):
        try:
            values[name] = interpolate(template or "", values.get)
        except Error:
            values.pop(name, None)
        if (size := size + len(values.get(name, ""))) > 16 << 20:
            raise place.error("its variables grow past 16 MB here")
    return values


def _template(double: str | None, single: str | None, bare: str | None) -> str:
    if double is not None:
        return _ESCAPE.sub(lambda it: _ESCAPED.get(it[1]) or chr(int(it[1], 8)), double)
    if single is not None:
        unescaped = re.sub(r"\\(.)", lambda it: "'" if it[1] == "'" else it[0], single)
        return unescaped.replace("$", "$$")
    return (bare or "").partition(" #")[0].rstrip()
