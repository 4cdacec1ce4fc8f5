"""The ignored files that a step wrote, in few enough words to go into every result."""

import re
from collections.abc import Callable

from hutch.core.records import Ignored
from hutch.core.text import path_text

MOST_IGNORED = 8

_TOOL_FOLDERS = re.compile(
    rb"(^|/)(__pycache__|node_modules|\.?venv|site-packages|[^/]*\.egg-info|\.[^/]*cache"
    rb"|\.(tox|nox|eggs|hypothesis|gradle|next|nuxt|turbo|svelte-kit|terraform))(/|$)"
)
_TOOL_FILES = re.compile(rb"(\.py[co]|\.tsbuildinfo|(^|/)\.(coverage(\.[^/]*)?|[^/]*cache))$")


class IgnoredFiles:
    """Groups files by the outermost ignored folder. Paths are relative to the workspace."""

    def __init__(self) -> None:
        self._groups: dict[bytes, list[bytes]] = {}
        self._folders: dict[bytes, bytes | None] = {}
        self._first: bytes | None = None

    def add(self, path: bytes, is_ignored_folder: Callable[[bytes], bool]) -> None:
        self._first = self._first or path
        parent = path.rpartition(b"/")[0]
        if parent not in self._folders:
            is_noise = _TOOL_FOLDERS.search(parent)
            self._folders[parent] = None if is_noise else _outermost(parent, is_ignored_folder)
        if (folder := self._folders[parent]) is not None and not _TOOL_FILES.search(path):
            self._groups.setdefault(folder or path, []).append(path)

    def summary(self, *, is_deliberate: bool) -> list[Ignored]:
        """Single files first, since a folder of many is more likely a build's output.

        Tools' caches and installed packages count only if writing there `is_deliberate`.
        """
        if is_deliberate and self._first and not self._groups:
            return [Ignored(path=path_text(self._first), files=1)]
        groups = sorted(self._groups.items(), key=lambda each: (len(each[1]) > 1, each[0]))
        listed = [
            Ignored(path=path_text(paths[0] if len(paths) == 1 else key + b"/"), files=len(paths))
            for key, paths in groups[:MOST_IGNORED]
        ]
        if rest := sum(len(paths) for _, paths in groups[MOST_IGNORED:]):
            listed.append(Ignored(path="", files=rest))
        return listed


def _outermost(folder: bytes, is_ignored: Callable[[bytes], bool]) -> bytes:
    """Empty if the folder is not ignored."""
    found = b""
    while folder and is_ignored(folder):
        found, folder = folder, folder.rpartition(b"/")[0]
    return found
