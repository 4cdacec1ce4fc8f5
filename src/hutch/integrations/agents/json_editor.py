"""Editing JSON with comments, keeping the comments and the layout."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from hutch.core import jsonc

Keys = Sequence[str | int]

_TOKEN = re.compile(rf"{jsonc.COMMENT}|({jsonc.STRING}|[][{{}}:,]|[^][{{}}:,\s/]+)", re.S)
_REST_OF_LINE = re.compile(r"[ \t]*(?://[^\n]*)?(?=\n)|")


@dataclass
class _Node:
    start: int
    end: int
    key_start: int
    """Where its key starts. Without a key, the same as `start`."""
    key: str | int = 0
    comma: int | None = None
    members: list["_Node"] = field(default_factory=list)

    def member(self, key: str | int) -> "_Node | None":
        return next((each for each in reversed(self.members) if each.key == key), None)


class JsonDocument:
    def __init__(self, text: str) -> None:
        has_value = any(token[1] for token in _TOKEN.finditer(text))
        self._text = text if has_value else f"{text.rstrip()}\n{{}}\n".lstrip()
        indented = re.search(r"^([ \t]+)\"", self._text, re.M)
        self._indent_unit = indented[1] if indented else "  "
        self._value: tuple[str, Any] | None = None

    def text(self) -> str:
        return self._text

    def value(self) -> Any:
        if self._value is None or self._value[0] != self._text:
            self._value = self._text, jsonc.loads(self._text)
        return self._value[1]

    def put(self, keys: Keys, value: Any) -> None:
        """Replace a member, or add it at the end of its parent."""
        parent = self._find(keys[:-1])
        if old := parent.member(keys[-1]):
            self._splice(
                old.start, old.end, self._render(value, self._indentation_at(old.key_start))
            )
            return
        label = f"{json.dumps(keys[-1])}: " if isinstance(keys[-1], str) else ""
        if not parent.members:
            outer = self._indentation_at(parent.start)
            inner = outer + self._indent_unit
            comments = self._text[parent.start + 1 : parent.end - 1].rstrip()
            added = f"{comments}\n{inner}{label}{self._render(value, inner)}\n{outer}"
            self._splice(parent.start + 1, parent.end - 1, added)
            return
        last = parent.members[-1]
        end = last.end if last.comma is None else last.comma + 1
        comma = "" if last.comma is None else ","
        if "\n" in self._text[parent.start : last.key_start]:
            end, margin = self._line_end(end), self._indentation_at(last.key_start)
            self._splice(end, end, f"\n{margin}{label}{self._render(value, margin)}{comma}")
        else:
            self._splice(end, end, f" {label}{json.dumps(value, ensure_ascii=False)}{comma}")
        if last.comma is None:
            self._splice(last.end, last.end, ",")

    def delete(self, keys: Keys) -> None:
        parent, node = self._find(keys[:-1]), self._find(keys)
        end = node.end if node.comma is None else node.comma + 1
        start = len(self._text[: node.key_start].rstrip(" \t"))
        if self._text[start - 1] == "\n" and self._text[end:].lstrip(" \t").startswith("\n"):
            start -= 1
        if len(parent.members) == 1:
            rest = self._text[parent.start + 1 : start] + self._text[end : parent.end - 1]
            self._splice(parent.start + 1, parent.end - 1, rest if rest.strip() else "")
            return
        self._splice(start, end, "")
        if node.comma is None and (comma := parent.members[-2].comma):
            self._splice(comma, comma + 1, "")

    def _find(self, keys: Keys) -> _Node:
        tokens = (token for token in _TOKEN.finditer(self._text) if token[1])
        node = _parse(next(tokens), tokens)
        for key in keys:
            member = node.member(key)
            if member is None:
                raise KeyError(key)
            node = member
        return node

    def _splice(self, start: int, end: int, text: str) -> None:
        self._text = self._text[:start] + text + self._text[end:]

    def _indentation_at(self, position: int) -> str:
        line = self._text[self._text.rfind("\n", 0, position) + 1 : position]
        return line[: len(line) - len(line.lstrip())]

    def _line_end(self, position: int) -> int:
        """The position after a comment that ends the line, which belongs to the value before it."""
        rest = _REST_OF_LINE.match(self._text, position)
        return rest.end() if rest else position

    def _render(self, value: Any, margin: str) -> str:
        return json.dumps(value, indent=self._indent_unit, ensure_ascii=False).replace(
            "\n", f"\n{margin}"
        )


def _parse(first: re.Match[str], tokens: Iterator[re.Match[str]]) -> _Node:
    """The text is known to be well formed."""
    node = _Node(first.start(), first.end(), first.start())
    if first[0] not in ("{", "["):
        return node
    while (token := next(tokens))[0] not in ("}", "]"):
        if token[0] == ",":
            node.members[-1].comma = token.start()
            continue
        if first[0] == "{":
            next(tokens)  # The colon.
            member = _parse(next(tokens), tokens)
            member.key = jsonc.loads(token[0])
            member.key_start = token.start()
        else:
            member = _parse(token, tokens)
            member.key = len(node.members)
        node.members.append(member)
    node.end = token.end()
    return node
