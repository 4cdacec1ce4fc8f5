"""What a terminal would show after a program's output, as plain text."""

import re
import time
from collections import deque
from contextlib import suppress
from typing import Any

import pyte

from hutch.core.text import printable

DRAWN_BYTES = 128 << 10
"""Drawing is slow, so only this much of the end of the output is drawn."""

_MOST_SECONDS = 10
_LARGEST_SIDE = 1000
_PIECE = re.compile(
    r"""(?P<alternate>\x1b\[\?(?:1049|1047|47)[hl])
    | (?P<unseen>\x1b\[(?:[0-?]*m|[<=>][0-?]*[ -/]*[@-~]|[0-?]*[ -/]+[@-~])
        | \x1b[\]PX^_][^\a\x1b]*(?:\a|\x1b\\)?)
    | \x1b\[[0-?]{0,100}[@-~]
    | .[^\x1b]{0,1000}""",
    re.DOTALL | re.VERBOSE,
)


class _Screen(pyte.Screen):  # type: ignore[misc]
    """Adds scrollback, and the sequences in xterm's terminfo entry that pyte lacks."""

    def __init__(self, rows: int, columns: int, scrollback: int) -> None:
        super().__init__(columns, rows)
        self.scrolled: deque[Any] = deque(maxlen=scrollback)
        self._last_drawn = ""

    def draw(self, data: str) -> None:
        self._last_drawn = data[-1:]
        super().draw(data)

    def index(self) -> None:
        if self._margins() == (0, self.cursor.y):
            self.scrolled.append(self.buffer[0])
        super().index()

    def repeat(self, count: int) -> None:
        self.draw(self._last_drawn * (count or 1))

    def scroll_up(self, count: int) -> None:
        row, self.cursor.y = self.cursor.y, self._margins()[1]
        for _ in range(min(count or 1, self.lines)):
            self.index()
        self.cursor.y = row

    def scroll_down(self, count: int) -> None:
        row, self.cursor.y = self.cursor.y, self._margins()[0]
        for _ in range(min(count or 1, self.lines)):
            self.reverse_index()
        self.cursor.y = row

    def text_lines(self) -> list[str]:
        rows = [*self.scrolled, *(self.buffer[y] for y in range(self.lines))]
        return ["".join(row[x].data for x in range(self.columns)).rstrip() for row in rows]

    def _margins(self) -> tuple[int, int]:
        top, bottom = self.margins or (0, self.lines - 1)
        return top, bottom


class _Parser(pyte.Stream):  # type: ignore[misc]
    csi = pyte.Stream.csi | {"b": "repeat", "S": "scroll_up", "T": "scroll_down"}
    events = pyte.Stream.events | {*csi.values()}

    def __init__(self, screen: _Screen) -> None:
        super().__init__(screen)
        self.use_utf8 = False  # Otherwise it ignores the character set that draws boxes.


def render(output: bytes, rows: int, columns: int, scrollback: int = 0) -> str:
    """The screen, below up to `scrollback` lines that have scrolled off it."""
    rows, columns = (max(1, min(side, _LARGEST_SIDE)) for side in (rows, columns))
    parser = normal = _Parser(_Screen(rows, columns, scrollback))
    deadline, remarks = time.monotonic() + _MOST_SECONDS, []
    for piece in _PIECE.finditer(output[-DRAWN_BYTES:].decode(errors="replace")):
        if time.monotonic() > deadline:
            remarks.append("[The rest of the output would take too long to draw.]")
            break
        if piece["alternate"]:
            parser = _Parser(_Screen(rows, columns, 0)) if piece[0].endswith("h") else normal
        elif not piece["unseen"]:
            # pyte raises for a sequence with unexpected parameters. A terminal ignores it.
            with suppress(Exception):
                parser.feed(piece[0])
    return printable("\n".join(parser.listener.text_lines() + remarks).strip("\n"))
