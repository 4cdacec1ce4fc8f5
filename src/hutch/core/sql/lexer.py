"""Splitting SQL into tokens exactly as PostgreSQL does.

The parser is given these tokens with comments and the contents of strings taken out, so that it
cannot disagree with the server about where one ends.
"""

import re
import string
from collections.abc import Iterator
from typing import Literal, NamedTuple

from hutch.errors import Refused

_MAX_TOKENS = 100_000
_LETTER = "A-Za-z_\u0080-\U0010ffff"
_TOKEN = re.compile(
    rf"""(?P<blank>[ \t\n\r\f]+|--[^\n\r]*)
       | (?P<comment>/\*)
       | (?P<string>[eE]'(?:[^'\\]++|\\.|'')*+'|[bBxX]'[0-9a-fA-F]*'|[nN]?'(?:[^']++|'')*+')
       | (?P<dollars>\$(?:[{_LETTER}][{_LETTER}0-9]*)?\$)
       | (?P<quoted>"(?:[^"]++|"")++")
       | (?P<word>(?![uU]&['"]|[eEbBxXnN]')[{_LETTER}][{_LETTER}0-9$]*)
       | (?P<number>(?>\$[0-9]+|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)(?![{_LETTER}]))
       | (?P<mark>::|[(),;.:\[\]]|(?:(?!--|/\*)[-+*/<>=~!@\#%^&|?])+)""",
    re.VERBOSE | re.DOTALL,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")
_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


class UnsupportedSql(Refused):
    def __init__(self, why: str) -> None:
        super().__init__(f"it cannot be judged: {why}")


class Token(NamedTuple):
    kind: Literal["word", "quoted", "string", "number", "mark"]
    value: str
    """A name as the server reads it, or a string without its quotes."""

    @property
    def normalized(self) -> str:
        """How it is written for the parser. Quoted names and strings never equal a keyword."""
        if self.kind == "quoted":
            return '"' + self.value.replace('"', '""') + '"'
        return {"string": "'1'", "number": "1"}.get(self.kind, self.value)


class Statement(NamedTuple):
    start: int
    """Where it begins in the text: at 0, or after the semicolon before it."""
    tokens: list[Token]
    ends: list[int]
    """Where each token ends."""


def statements(sql: str) -> list[Statement]:
    found = [Statement(0, [], [])]
    for count, (token, end) in enumerate(_tokens(sql)):
        current = found[-1].tokens
        if count >= _MAX_TOKENS:
            raise UnsupportedSql(f"it has more than {_MAX_TOKENS:,} tokens; split it, or use COPY")
        if token.normalized == ";":
            found.append(Statement(end, [], []))
        elif current and token.kind == current[-1].kind == "string":
            # The second would inherit the first one's rules for backslashes.
            raise UnsupportedSql("a string is continued on another line")
        else:
            current.append(token)
            found[-1].ends.append(end)
    return [each for each in found if each.tokens]


def _tokens(sql: str) -> Iterator[tuple[Token, int]]:
    """Each token, and where it ends."""
    at = 0
    while at < len(sql):
        if not (found := _TOKEN.match(sql, at)):
            raise UnsupportedSql(f"it is unclear from {sql[at : at + 20]!r} on")
        text, at = found[0], found.end()
        match found.lastgroup:
            case "comment":
                at = _end_of_comment(sql, at)
            case "dollars":
                if (end := sql.find(text, at)) < 0:
                    raise UnsupportedSql("a string does not end")
                yield Token("string", sql[at:end]), end + len(text)
                at = end + len(text)
            case "string":
                yield Token("string", text[text.index("'") + 1 : -1]), at
            case "quoted":
                yield Token("quoted", text[1:-1].replace('""', '"')), at
            case "word":
                is_plain = text.isascii() and "$" not in text
                yield Token("word" if is_plain else "quoted", text.translate(_LOWER)), at
            case "number":
                yield Token("number", text), at
            case "mark":
                yield Token("mark", text), at


def _end_of_comment(sql: str, start: int) -> int:
    depth = 1
    for mark in _COMMENT_MARK.finditer(sql, start):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    raise UnsupportedSql("a comment does not end")
