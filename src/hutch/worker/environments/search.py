"""Searching an environment's files with the worker's own git, whatever the image has."""

import os
import posixpath
import tempfile
import threading
from contextlib import closing
from typing import IO

from hutch.core.text import path_text
from hutch.errors import Error, InvalidInput
from hutch.wire.messages.files import Match, Search
from hutch.worker.environments.environment import Environment
from hutch.worker.git.bare import start_git
from hutch.worker.layers.overlay import Overlay
from hutch.worker.layers.root import explained
from hutch.worker.system.linux import descriptor
from hutch.worker.system.mounts import PRIVATE

_TIMEOUT_SECONDS = 30
_LONGEST_LINE = 500


def search(env: Environment, request: Search) -> list[Match]:
    if "\0" in request.pattern + (request.glob or ""):
        raise InvalidInput("the pattern holds a NUL character")
    # Sealed layers, in which no link can be swapped in while git walks.
    with closing(Overlay(env.layers, env.state.layers)) as overlay:
        workdir = env.config.workdir
        with explained(request.path), overlay.root.at(workdir) as root:
            with descriptor(root.open(request.path or ".", os.O_PATH)) as target:
                path = os.readlink(f"/proc/self/fd/{target}").removeprefix(str(overlay.path)) or "/"
            is_folder = root.is_folder(path)
        is_inside = f"{path}/".startswith(f"{workdir}/")
        start = workdir if is_inside else path if is_folder else posixpath.dirname(path)
        below = posixpath.relpath(path, start)
        scope = f":(literal){below}"
        if request.glob and is_folder:
            anywhere = "" if "/" in request.glob else "**/"
            scope = f":(glob){posixpath.normpath(posixpath.join(below, anywhere + request.glob))}"
        matches = _grep(request, f"{overlay.path}{start}", scope)
    prefix = "" if is_inside else start.rstrip("/") + "/"
    return [Match(prefix + each.path, each.line, each.text) for each in matches]


def _grep(request: Search, folder: str, scope: str) -> list[Match]:
    args = ["grep", "--no-index", "--exclude-standard", "-I", "-n", "-z", "-P"]
    args += ["-i"] * request.ignore_case + ["-e", request.pattern, "--", scope]
    with (
        tempfile.TemporaryFile(dir=PRIVATE) as errors,
        start_git(*args, variables={"LC_ALL": "C.UTF-8"}, cwd=folder, stderr=errors) as git,
    ):
        assert git.stdout
        (timer := threading.Timer(_TIMEOUT_SECONDS, git.kill)).start()
        matches = _read(git.stdout, request.limit)
        timer.cancel()
        if len(matches) >= request.limit:
            git.kill()
        elif git.wait() < 0:
            raise Error(
                f"the search took more than {_TIMEOUT_SECONDS} s", hint="Narrow it with a path."
            )
        elif git.returncode > 1:
            errors.seek(0)
            message = errors.read(1000).decode(errors="replace").strip().removeprefix("fatal: ")
            raise InvalidInput(
                f"cannot search: {message}", hint="The pattern is a Perl-style regex."
            )
    return matches


def _read(output: IO[bytes], limit: int) -> list[Match]:
    matches: list[Match] = []
    while len(matches) < limit and (line := output.readline(1 << 14)):
        rest = line
        while rest and not rest.endswith(b"\n"):
            rest = output.readline(1 << 16)
        if len(fields := line.rstrip(b"\r\n").split(b"\0", 2)) == 3:
            text = fields[2].decode(errors="replace")[:_LONGEST_LINE]
            matches.append(Match(path_text(fields[0]), int(fields[1]), text))
    return matches
