"""Telling one writer's changes from all others in an upper folder, by their paths."""

import posixpath
import threading
from collections.abc import Collection, Iterator


class Selection:
    """Some paths, or if it is inverted, all others. Each is given as `/path`."""

    def __init__(self, paths: dict[str, bool], *, is_inverted: bool) -> None:
        """`paths` says of each whether all below it is meant too."""
        self.paths = paths
        self._trees = {path for path, is_tree in paths.items() if is_tree}
        self._above = {folder for path in paths for folder in _ancestors(path)}
        self.is_inverted = is_inverted

    def takes(self, path: str) -> bool:
        return (path in self.paths or self._is_in_tree(path)) != self.is_inverted

    def enters(self, folder: str) -> bool:
        if self.is_inverted:
            return not self._is_in_tree(folder)
        return folder in self._above or self.takes(folder)

    def only_passes(self, folder: str) -> bool:
        """Whether a change to the folder itself is likely to be the other side's."""
        return self.is_inverted and (folder in self._above or folder in self.paths)

    def _is_in_tree(self, path: str) -> bool:
        return path in self._trees or not self._trees.isdisjoint(_ancestors(path))


class WrittenPaths:
    """What one writer has changed, or was about to, since its changes were last taken."""

    def __init__(self) -> None:
        self.added = threading.Event()
        self._paths: dict[str, bool] = {}
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        return bool(self._paths)

    def __iter__(self) -> Iterator[str]:
        with self._lock:
            return iter(list(self._paths))

    def add(self, path: str, is_tree: bool = False) -> None:
        with self._lock:
            self._paths[path] = is_tree or self._paths.get(path, False)
        self.added.set()

    def covers(self, path: str, is_tree: bool) -> bool:
        with self._lock:
            if path in self._paths and not is_tree:
                return True
            return any(self._paths.get(each) for each in (path, *_ancestors(path)))

    def take(self, still_open: Collection[str]) -> Selection:
        """An open file can be written again without any word of it, so it stays listed."""
        with self._lock:
            paths, self._paths = self._paths, dict.fromkeys(still_open, False)
        return Selection(paths, is_inverted=False)

    def others(self) -> Selection | None:
        """None if that is everything."""
        with self._lock:
            return Selection(dict(self._paths), is_inverted=True) if self._paths else None


def _ancestors(path: str) -> Iterator[str]:
    while (path := posixpath.dirname(path)).strip("/"):
        yield path
