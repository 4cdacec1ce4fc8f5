"""`caches`: what `setup` and `install` leave for a project's later environments."""

import hashlib
import os
import posixpath
import stat
import time
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from hutch.core.config import Config
from hutch.worker.git.history import History
from hutch.worker.layers.copier import copy_files, extract
from hutch.worker.layers.store import LayerStore, Stack
from hutch.worker.layers.view import Found, View

_MAX_LAYERS = 4
_MAX_BUILDS = 8


class Build(Struct, frozen=True):
    """An `install` that wrote to the caches."""

    tree: str
    ended_ns: int


class Caches:
    def __init__(self, store: LayerStore, history: History, image: str, config: Config) -> None:
        self._store = store
        self._git = history.store
        self._config = config
        self._key = f"caches {history.project} {image} {config.caches}"
        if config.secrets or config.files.include:
            # A package manager can leave a token in its cache.
            given = msgspec.json.encode((config.secrets, config.files.include), order="sorted")
            self._key += f" {hashlib.sha256(given).hexdigest()}"
        self.builds: list[Build] = []
        """Those that made what `recall` returned, oldest first."""

    def recall(self) -> Stack:
        stack, self.builds = self._read()
        return stack

    def fill(self, layers: Stack, commit: str | None = None) -> None:
        """Keep what these layers wrote under `caches`. `commit` has the source that they saw."""
        paths = self._config.caches
        if not (paths and (written := extract(self._store, layers, paths))):
            return
        with self._store.building(self._key):
            stack, builds = self._read()
            stack += written
            if len(stack) > _MAX_LAYERS:
                stack = extract(self._store, stack, paths)
            if commit:
                new = Build(self._git.objects.tree_of(commit), time.time_ns())
                builds = [*(build for build in builds if build.tree != new.tree), new]
            self._store.remember(self._key, stack, builds[-_MAX_BUILDS:])

    def with_new_times(self, stack: Stack, commit: str) -> Stack:
        """`stack`, whose workspace holds `commit`, with the times that `git switch` would give.

        A checkout is reused, and may be older than what was built from other source since. make
        and cargo would take that for up to date.
        """
        view, files, times = self._store.view(stack), dict[str, Found](), dict[str, int]()
        for build in self.builds:
            for path, found in self._differing(view, build.tree, commit):
                if found.status.st_mtime_ns < build.ended_ns:
                    files[path], times[path] = found, build.ended_ns
        if not files:
            return stack
        with self._store.draft() as draft:
            copy_files(view, files, draft)
            for path, moment in times.items():
                os.utime(draft / path, ns=(moment, moment), follow_symlinks=False)
            return (*stack, self._store.seal(draft))

    def _differing(self, view: View, tree: str, commit: str) -> Iterator[tuple[str, Found]]:
        for changed in self._git.trees.changed_files(tree, self._git.objects.tree_of(commit)):
            path = posixpath.join(self._config.workdir.strip("/"), os.fsdecode(changed.path))
            if found := changed.new and view.find(path):
                # A folder here is a submodule.
                below = view.walk(path) if stat.S_ISDIR(found.status.st_mode) else [(path, found)]
                yield from (each for each in below if not stat.S_ISDIR(each[1].status.st_mode))

    def _read(self) -> tuple[Stack, list[Build]]:
        """Nothing, if the source of the last build is no longer known."""
        if not self._config.caches:
            return (), []
        with self._store.building(self._key):
            stack = self._store.recall(self._key)
            builds = self._store.recall_details(self._key, list[Build])
        known = [build for build in builds or () if self._git.objects.has(build.tree)]
        if stack is None or builds is None or known[-1:] != builds[-1:]:
            return (), []
        return stack, known
