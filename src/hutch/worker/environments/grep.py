"""Running the worker's own `git grep` on a folder that cannot change."""

import os
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from typing import IO

from hutch.core.text import shortened
from hutch.errors import Error, InvalidInput
from hutch.wire.messages.files import Match, Search
from hutch.worker.git.bare import start_git
from hutch.worker.system.mounts import PRIVATE

TIMEOUT_SECONDS = 30
_LONGEST_LINE = 500


def timed_out() -> Error:
    return Error(f"the search took more than {TIMEOUT_SECONDS} s", hint="Narrow it with a path.")


def grep(
    request: Search, folder: str, scope: Sequence[str], deadline: float, *, ignores: bool = False
) -> list[Match]:
    """`scope` holds pathspecs. Paths come back relative to `folder`, and may hold any bytes."""
    # Only a matching line has a column, which tells it from a line of context.
    args = ["grep", "--no-index", "-I", "-n", "--column", "-z", "-P", f"-C{request.context}"]
    args += ["--exclude-standard"] * ignores + ["-i"] * request.ignore_case
    args += ["-e", request.pattern, "--", *scope]
    with (
        tempfile.TemporaryFile(dir=PRIVATE) as errors,
        start_git(*args, variables={"LC_ALL": "C.UTF-8"}, cwd=folder, stderr=errors) as git,
    ):
        assert git.stdout
        (timer := threading.Timer(deadline - time.monotonic(), git.kill)).start()
        matches = _matches(git.stdout, request.limit, request.context)
        timer.cancel()
        if len(matches) >= request.limit:
            git.kill()
        elif git.wait() < 0:
            raise timed_out()
        elif git.returncode > 1:
            errors.seek(0)
            message = errors.read(1000).decode(errors="replace").strip().removeprefix("fatal: ")
            raise InvalidInput(
                f"cannot search: {message}", hint="The pattern is a Perl-style regex."
            )
    return matches


def _matches(output: IO[bytes], limit: int, context: int) -> list[Match]:
    texts: dict[tuple[str, int], str] = {}
    hits: list[tuple[str, int]] = []
    for path, number, text, is_hit in _lines(output) if limit > 0 else ():
        if len(hits) >= limit and path != hits[-1][0]:
            break
        texts[path, number] = text
        if is_hit and len(hits) < limit:
            hits.append((path, number))
        if len(hits) >= limit and number >= hits[-1][1] + context:
            break

    def between(path: str, first: int, end: int) -> list[str]:
        return [texts[path, n] for n in range(first, end) if (path, n) in texts]

    return [
        Match(
            path,
            n,
            texts[path, n],
            before=between(path, n - context, n),
            after=between(path, n + 1, n + 1 + context),
        )
        for path, n in hits
    ]


def _lines(output: IO[bytes]) -> Iterator[tuple[str, int, str, bool]]:
    """Each line's path, number and text, and whether it matches."""
    name_start = b""
    while line := output.readline(1 << 14):
        rest = line
        while rest and not rest.endswith(b"\n"):
            rest = output.readline(1 << 16)
        if b"\0" not in line:  # The mark between two groups, or a name with a newline in it.
            name_start += b"" if line == b"--\n" else line
            continue
        fields = (name_start + line.rstrip(b"\r\n")).split(b"\0", 3)
        name_start = b""
        if len(fields) > 2 and fields[1].isdigit():
            is_hit = len(fields) == 4 and fields[2].isdigit()
            text = b"\0".join(fields[2 + is_hit :]).decode(errors="backslashreplace")
            yield os.fsdecode(fields[0]), int(fields[1]), shortened(text, _LONGEST_LINE), is_hit
