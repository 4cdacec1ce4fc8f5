"""Finding files by a glob, and lines by a regular expression, whatever programs the image has."""

import os
import posixpath
import stat
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from hutch.core.file_views import SNIFFED_BYTES, is_binary
from hutch.core.globs import Glob, escaped
from hutch.core.paths import is_within
from hutch.core.text import path_text
from hutch.errors import Error, InvalidInput
from hutch.wire.messages.files import Match, Search
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.grep import TIMEOUT_SECONDS, grep, timed_out
from hutch.worker.environments.transaction import read_files
from hutch.worker.git.ignores import EXCLUDE_FILE, Ignores
from hutch.worker.layers.archives import listing
from hutch.worker.layers.overlay import Overlay
from hutch.worker.layers.root import Root, explained
from hutch.worker.system.linux import RESOLVE_NO_SYMLINKS, descriptor

_MOST_CONTEXT = 100
_LARGEST_IGNORE_FILE = 1 << 20
_BATCH_BYTES = 16 << 20
_BATCH_FILES = 1000


class Selection:
    """The files at or below a path that match a glob, less those that git ignores.

    If the path itself is ignored, nothing in it is: it was asked for by name.
    """

    def __init__(self, root: Root, path: str, glob: str | None) -> None:
        self.root = root
        self.deadline = time.monotonic() + TIMEOUT_SECONDS
        with explained(path):
            self.path = self.resolve(path or ".")
        self.is_folder = root.is_folder(self.path)
        self.in_workspace = is_within(self.path, root.cwd)
        folder = self.path if self.is_folder else posixpath.dirname(self.path)
        self.top = root.cwd if self.in_workspace else folder
        """Where git's rules start."""
        self.glob = Glob(_from(self.path, glob)) if glob and self.is_folder else None
        self._ignores = Ignores(self._read_rules)
        self.follows_ignores = self.is_folder and not self._is_ignored(self.path, True)

    def resolve(self, path: str) -> str:
        """The absolute path, with no link in it."""
        with descriptor(self.root.open(path, os.O_PATH)) as target:
            top, found = (os.readlink(f"/proc/self/fd/{fd}") for fd in (self.root.fd, target))
        return found.removeprefix(top.rstrip("/")) or "/"

    def walk(self, start: str) -> Iterator[tuple[str, os.stat_result]]:
        """All but folders, at or below `start`, in git's order. Links are not followed."""
        with descriptor(self.root.open(start, os.O_PATH)) as target:
            pending = [(start, os.fstat(target))]
        while pending:
            if time.monotonic() > self.deadline:
                raise timed_out()
            path, status = pending.pop()
            is_folder = stat.S_ISDIR(status.st_mode)
            if path != self.path and not self._is_wanted(path, is_folder):
                continue
            if not is_folder:
                yield path, status
                continue
            with suppress(OSError):  # It is gone, or commands cannot read it either.
                entries = sorted(listing(self.root, path).items(), key=_git_order, reverse=True)
                pending += [(posixpath.join(path, n), each) for n, each in entries if n != ".git"]

    def _is_wanted(self, path: str, is_folder: bool) -> bool:
        if self.glob:
            test = self.glob.reaches_into if is_folder else self.glob.matches
            if not test(_below(self.path, path)):
                return False
        return not (self.follows_ignores and self._is_ignored(path, is_folder))

    def _is_ignored(self, path: str, is_folder: bool) -> bool:
        return self._ignores.covers(os.fsencode(_below(self.top, path)), is_folder=is_folder)

    def _read_rules(self, name: bytes) -> bytes:
        if name != EXCLUDE_FILE:  # `git grep` runs without a repository, and so without this file.
            with suppress(Error), self.root.reader(f"{self.top}/{os.fsdecode(name)}") as file:
                return file.read(_LARGEST_IGNORE_FILE)
        return b""


def find_files(root: Root, path: str, glob: str, limit: int) -> dict[str, os.stat_result]:
    """By their paths from the folder `path`."""
    chosen = Selection(root, path, glob)
    if not chosen.is_folder:
        raise InvalidInput(f"{path_text(path)} is not a folder")
    found = islice(chosen.walk(chosen.path), max(limit, 0))
    return {_below(chosen.path, each): status for each, status in found}


def search(env: Environment, request: Search) -> list[Match]:
    if "\0" in request.pattern:
        raise InvalidInput("the pattern holds a NUL character")
    if not 0 <= request.context <= _MOST_CONTEXT:
        raise InvalidInput(f"`context` is a number of lines from 0 to {_MOST_CONTEXT}")
    with read_files(env) as root:
        chosen = Selection(root, request.path, request.glob)
        mounts = _mount_points(env, chosen)
        if any(is_within(chosen.path, each) for each in mounts):
            matches = list(_search_copies(env, request, chosen, chosen.path))
        else:
            mounts = [each for each in mounts if is_within(each, chosen.path)]
            matches = _search_layers(env, request, chosen, mounts)
            for each in mounts:
                rest = replace(request, limit=request.limit - len(matches))
                matches += _search_copies(env, rest, chosen, each)
    start = chosen.top if chosen.in_workspace else None
    return [
        replace(each, path=path_text(_below(start, each.path) if start else each.path))
        for each in matches
    ]


def _mount_points(env: Environment, chosen: Selection) -> list[str]:
    """The outermost ones."""
    found = set()
    for path in (*(mount.to for mount in env.config.mounts), *env.image.binds):
        with suppress(OSError):
            found.add(chosen.resolve(path))
    return sorted(a for a in found if not any(a != b and is_within(a, b) for b in found))


def _search_layers(
    env: Environment, request: Search, chosen: Selection, mounts: list[str]
) -> list[Match]:
    """Git walks sealed layers itself, since no link can be swapped in meanwhile."""
    below = _below(chosen.top, chosen.path)
    scope = [f":(literal){below or '.'}"]
    if chosen.glob:
        globs = chosen.glob.alternatives
        scope = [f":(glob){posixpath.join(escaped(below), each)}" for each in globs]
    scope += [f":(exclude,literal){_below(chosen.top, each)}" for each in mounts]
    with closing(Overlay(env.layers, env.state.layers)) as overlay:
        try:
            os.close(overlay.root.open(chosen.top, os.O_PATH | os.O_DIRECTORY, RESOLVE_NO_SYMLINKS))
        except OSError:  # A running command has made the folder since the last step.
            return list(_search_copies(env, request, chosen, chosen.path))
        folder = f"{overlay.path}{chosen.top}"
        found = grep(request, folder, scope, chosen.deadline, ignores=chosen.follows_ignores)
    return [replace(each, path=posixpath.join(chosen.top, each.path)) for each in found]


def _search_copies(
    env: Environment, request: Search, chosen: Selection, start: str
) -> Iterator[Match]:
    """A mount can change while it is walked, so git gets only copies of what a command can read."""
    left = request.limit
    pieces = _pieces(chosen.root, chosen.walk(start))
    while left > 0:
        with tempfile.TemporaryDirectory(dir=env.layers.scratch) as folder:
            origins: list[tuple[str, int]] = []
            size = 0
            for path, lines_before, data in pieces:
                size += Path(folder, f"{len(origins):06}").write_bytes(data)
                origins.append((path, lines_before))
                if size >= _BATCH_BYTES or len(origins) >= _BATCH_FILES:
                    break
            found = grep(replace(request, limit=left), folder, ["."], chosen.deadline)
        for each in found:
            path, lines_before = origins[int(each.path)]
            yield replace(each, path=path, line=lines_before + each.line)
        left = left - len(found) if origins else 0


def _pieces(
    root: Root, files: Iterable[tuple[str, os.stat_result]]
) -> Iterator[tuple[str, int, bytes]]:
    """Text files in pieces of whole lines, each with its path and the number of lines before it."""
    for path, status in files:
        if not stat.S_ISREG(status.st_mode):
            continue
        with suppress(Error, OSError), root.reader(path) as file:
            if is_binary(file.read(SNIFFED_BYTES)):
                continue
            file.seek(lines := 0)
            while data := file.read(_BATCH_BYTES) + file.readline(_BATCH_BYTES):
                yield path, lines, data
                lines += data.count(b"\n")


def _git_order(entry: tuple[str, os.stat_result]) -> bytes:
    return os.fsencode(entry[0]) + b"/" * stat.S_ISDIR(entry[1].st_mode)


def _below(folder: str, path: str) -> str:
    return path[len(folder) :].lstrip("/")


def _from(folder: str, glob: str) -> str:
    """A glob may start with the folder's own absolute path."""
    return f"/{_below(folder, glob)}" if glob.startswith(f"{folder}/") else glob
