"""Path patterns, in the syntax of .gitignore."""

import os
import re
from collections.abc import Iterable

from hutch.errors import InvalidInput

_TOKEN = re.compile(rb"\\.|\*+|\[(?>[!^]?\]?(?:\[:[a-z]*:\]|\\.|[^\]\\])*)\]|.", re.DOTALL)
_MEMBER = re.compile(rb"\[:([a-z]*):\]|(\\?.)(?:-(\\?.))?", re.DOTALL)
_CLASSES = {
    b"alnum": rb"a-zA-Z0-9",
    b"alpha": rb"a-zA-Z",
    b"blank": rb" \t",
    b"cntrl": rb"\x00-\x1f\x7f",
    b"digit": rb"0-9",
    b"graph": rb"!-~",
    b"lower": rb"a-z",
    b"print": rb" -~",
    b"punct": rb"!-/:-@\[-`{-~",
    b"space": rb" \t\n\r",
    b"upper": rb"A-Z",
    b"xdigit": rb"0-9a-fA-F",
}
_NEVER = rb"(?!)"


class Patterns:
    """The patterns of `read_only`, `hidden` or `include`, for paths relative to the workspace.

    One without a slash matches at any depth. A match on a folder covers what is in it, and
    `folder/**` matches the folder too.
    """

    def __init__(self, globs: Iterable[str]) -> None:
        self.globs = tuple(_normalised(glob) for glob in globs)
        either = b"|".join(expression(os.fsencode(glob)) for glob in self.globs)
        self._match = re.compile(either or _NEVER).match

    def __bool__(self) -> bool:
        return bool(self.globs)

    def matches(self, path: str | bytes) -> bool:
        return self._match(os.fsencode(path) + b"/") is not None

    def reaches_into(self, folder: str | bytes) -> bool:
        """Whether anything in a folder could match. If not, a walk can skip it."""
        names = os.fsencode(folder).split(b"/") if folder else []
        return any(_could_lead_to(names, os.fsencode(glob)) for glob in self.globs)


def expression(glob: bytes) -> bytes:
    """A regular expression without groups, for a path with a slash added to its end.

    An environment writes its own .gitignore, so no pattern may take exponential time. Between two
    wildcards the earliest match is as good as any, so atomic groups prevent backtracking.
    """
    segments: list[list[bytes]] = [[]]
    for found in _TOKEN.finditer(glob.removeprefix(b"/")):
        if (token := found[0]) == b"[":
            return _NEVER  # At once, or each further bracket would be read to the end of the line.
        if token in (b"/", b"\\/"):
            segments.append([])
        else:
            segments[-1].append(token)
    anchored = b"/" in glob
    runs = [b""] if anchored else [b"", b""]
    for number, tokens in enumerate(segments, 1):
        if anchored and len(tokens) == 1 and tokens[0].startswith(b"**"):
            runs.append(b"[^/]+/" if number == len(segments) else b"")
        else:
            runs[-1] += _name_expression(tokens) + b"/"
    return _joined(runs, rb"(?:[^/]+/)*?")


def _name_expression(tokens: list[bytes]) -> bytes:
    runs = [b""]
    for token in tokens:
        if token.startswith(b"*"):
            runs.append(b"")
        elif token == b"\\":
            return _NEVER
        elif token == b"?":
            runs[-1] += b"[^/]"
        else:
            runs[-1] += _set_expression(token[1:-1]) if token[:1] == b"[" else re.escape(token[-1:])
    return b"(?>%b(?=/))" % _joined(runs, b"[^/]*?")


def _joined(runs: list[bytes], gap: bytes) -> bytes:
    middle = b"".join(b"(?>%b%b)" % (gap, run) for run in runs[1:-1])
    return runs[0] + middle + (gap + runs[-1] if len(runs) > 1 else b"")


def _set_expression(inside: bytes) -> bytes:
    negated = inside[:1] in (b"!", b"^")
    members = b""
    for member in _MEMBER.finditer(inside, negated):
        name, first, last = member.groups()
        if first:
            members += rb"\x%02x-\x%02x" % (first[-1], max(first[-1], (last or first)[-1]))
        elif name in _CLASSES:
            members += _CLASSES[name]
        else:
            return _NEVER
    return b"(?!/)[%b%b]" % (b"^" * negated, members)


def _could_lead_to(names: list[bytes], glob: bytes) -> bool:
    if b"/" not in glob:
        return True
    for name, part in zip(names, glob.removeprefix(b"/").split(b"/"), strict=False):
        if part == b"**":
            break
        if not re.fullmatch(expression(b"/" + part), name + b"/"):
            return False
    return True


def _normalised(glob: str) -> str:
    text = glob.rstrip("/")
    anchored = "/" in text
    parts = [part for part in text.split("/") if part not in ("", ".")]
    while len(parts) > 1 and parts[-1] == "**":
        parts.pop()
    text = "/" * anchored + "/".join(parts)
    is_malformed = _NEVER in expression(os.fsencode(text))
    if not parts or ".." in parts or glob.startswith("!") or is_malformed:
        raise InvalidInput(
            f"{glob!r} is not a path pattern",
            hint="Write it as in .gitignore, such as `secrets/**` or `*.pem`, without `!` or `..`.",
        )
    return text
