"""The process that runs Pygments. It reads a request from each line, and answers on one."""

import json
import signal
import sys
from contextlib import suppress
from functools import cache
from pathlib import PurePosixPath

from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_for_filename, get_all_lexers
from pygments.token import Comment, Generic, Keyword, Name, Number, Operator, String, _TokenType

_SECONDS = 1.0
_PLAIN = "p"
_LETTERS = {
    Comment: "c",
    Comment.Preproc: "k",
    Keyword: "k",
    Keyword.Constant: "n",
    Keyword.Type: "t",
    Operator.Word: "k",
    String: "s",
    String.Escape: "n",
    String.Interpol: "n",
    Number: "n",
    Name.Constant: "n",
    Name.Attribute: "n",
    Name.Builtin: "t",
    Name.Class: "t",
    Name.Exception: "t",
    Name.Tag: "t",
    Name.Function: "f",
    Name.Decorator: "f",
    Generic.Heading: "f",
    Generic.Subheading: "f",
}
_WHOLE_NAMES = {
    name for _, _, names, _ in get_all_lexers(plugins=False) for name in names if "*" not in name
}


def letters_for(path: str, texts: list[str]) -> list[str]:
    """What was not reached in time gets no letters."""
    name = PurePosixPath(path)
    lexer = _lexer(
        f"_{name.suffix}" if name.suffix and name.name not in _WHOLE_NAMES else name.name
    )
    found: list[list[str]] = [[] for _ in texts]
    with suppress(Exception):  # A lexer may also fail on odd text, which then stays plain.
        signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS)
        try:
            for text, letters in zip(texts, found, strict=True):
                for _, kind, value in lexer.get_tokens_unprocessed(text) if lexer else ():
                    letters.append(_letter(kind) * len(value))
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return ["".join(letters) for letters in found]


@cache
def _lexer(name: str) -> Lexer | None:
    kind = find_lexer_class_for_filename(name)
    return kind() if kind else None


@cache
def _letter(kind: _TokenType) -> str:
    return _LETTERS.get(kind) or (_letter(kind.parent) if kind.parent else _PLAIN)


def _give_up(*_: object) -> None:
    raise TimeoutError


if __name__ == "__main__":
    signal.signal(signal.SIGVTALRM, _give_up)
    _lexer("_.py")  # The first search is the slow one.
    for line in sys.stdin:
        sys.stdout.write(json.dumps(letters_for(*json.loads(line))) + "\n")
        sys.stdout.flush()
