"""The globs that choose files to list or to search."""

import os
import re

from hutch.core.patterns import Patterns, expression
from hutch.errors import InvalidInput

_BRACES = re.compile(r"(?<!\\)\{([^{}]*,[^{}]*)\}")
_WILDCARD = re.compile(r"[*?\[\\]")
_MOST_ALTERNATIVES = 256


class Glob:
    """As in .gitignore, and with `{a,b}`. One without a slash matches names at any depth."""

    def __init__(self, text: str) -> None:
        self.alternatives = [each for one in _expanded(text) for each in _from_the_top(one)]
        """Without braces, and relative to the folder that is searched."""
        anchored = [f"/{each}" for each in self.alternatives]
        try:
            if text.startswith("!") or "\0" in text:
                raise InvalidInput(text)
            self._folders = Patterns(anchored)
        except InvalidInput:
            raise InvalidInput(
                f"{text!r} is not a glob",
                hint="Write it like `*.py` or `src/**/*.{ts,tsx}`, without `!` or `..`.",
            ) from None
        self._match = re.compile(b"|".join(expression(os.fsencode(each)) for each in anchored))

    def matches(self, path: str) -> bool:
        return self._match.fullmatch(os.fsencode(path) + b"/") is not None

    def reaches_into(self, folder: str) -> bool:
        return self._folders.reaches_into(folder)


def escaped(path: str) -> str:
    """The glob that matches only this path."""
    return _WILDCARD.sub(r"\\\g<0>", path)


def _expanded(text: str) -> list[str]:
    done: list[str] = []
    pending = [text]
    while pending:
        if len(done) + len(pending) > _MOST_ALTERNATIVES:
            raise InvalidInput(f"the glob has more than {_MOST_ALTERNATIVES} alternatives")
        glob = pending.pop()
        if found := _BRACES.search(glob):
            before, after = glob[: found.start()], glob[found.end() :]
            pending += [before + choice + after for choice in found[1].split(",")]
        else:
            done.append(glob)
    return done


def _from_the_top(glob: str) -> list[str]:
    if "/" not in glob:
        return [f"**/{glob}"] if glob else [""]
    path = "/".join(part for part in glob.split("/") if part not in ("", "."))
    if path and glob.endswith("/"):
        return [f"{path}/**"]
    return [path] if _WILDCARD.search(path) or not path else [path, f"{path}/**"]
