"""Removing a scratch project when its owner goes."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hutch.core.names import check_name
from hutch.core.scratch import UNNAMED, needs_owner
from hutch.errors import InvalidInput, NotFound
from hutch.wire.channel import Channel
from hutch.worker.environments.registry import Registry
from hutch.worker.git.history import Histories
from hutch.worker.layers.store import LayerStore
from hutch.worker.system.disk import remove_tree

_FOLDERS = ("environments", "history", "lost")
_RECHECK_SECONDS = 0.1


class ScratchProjects:
    def __init__(
        self, state: Path, registry: Registry, histories: Histories, layers: LayerStore
    ) -> None:
        self._state = state
        self._registry = registry
        self._histories = histories
        self._layers = layers
        self._changed = threading.Condition()
        self._held: set[str] = set()
        self._calls: dict[str, set[Channel]] = {}
        """The calls under way in each project that is held, or is being removed."""

    @contextmanager
    def held(self, project: str) -> Iterator[None]:
        """The project can be used during the block, and is removed after it."""
        if not needs_owner(check_name(project, "a project")):
            raise InvalidInput(f"{project} is not a scratch project")
        with self._changed:
            # An owner that reconnects starts afresh.
            if project not in self._held:
                self._changed.wait_for(lambda: project not in self._calls or project in self._held)
            if project in self._held:
                raise _lost()
            self._held.add(project)
            self._calls[project] = set()
        try:
            yield
        finally:
            try:
                self._end_calls(project)
                self._remove(project)
            finally:
                with self._changed:
                    del self._calls[project]
                    self._changed.notify_all()

    @contextmanager
    def in_use(self, project: str, channel: Channel) -> Iterator[None]:
        """Refuses a call for a project that nobody holds, since nobody would remove its work."""
        with self._changed:
            if project not in self._held:
                raise _lost()
            (calls := self._calls[project]).add(channel)
        try:
            yield
        finally:
            with self._changed:
                calls.remove(channel)
                self._changed.notify_all()

    def remove_abandoned(self) -> None:
        """At the worker's start, when no project has an owner."""
        folders = (self._state / name for name in _FOLDERS)
        for project in {each.name for folder in folders for each in folder.glob(f"{UNNAMED}*")}:
            self._remove(project)

    def _end_calls(self, project: str) -> None:
        with self._changed:
            self._held.remove(project)
            calls = self._calls[project]
            under_way = list(calls)
        for channel in under_way:
            channel.close(_lost())
        while calls:
            self._delete_environments(project)
            with self._changed:
                self._changed.wait_for(lambda: not calls, _RECHECK_SECONDS)

    def _delete_environments(self, project: str) -> None:
        for env in self._registry.of(project):
            self._registry.delete(env)

    def _remove(self, project: str) -> None:
        self._delete_environments(project)
        for name in [each for each in self._registry.unreadable if each.startswith(f"{project}/")]:
            del self._registry.unreadable[name]
        entries = self._layers.cache_entries()
        cached = [each for each in entries if f" {project} " in each.key]
        # What was built on those layers names them in its key.
        own = {repr(layer) for entry in cached for layer in entry.stack}
        cached += [each for each in entries if any(layer in each.key for layer in own)]
        for entry in cached:
            self._layers.forget(entry.key)
        self._registry.collect({layer for entry in cached for layer in entry.stack})
        self._histories.forget(project)
        for name in _FOLDERS:
            remove_tree(self._state / name / project)


def _lost() -> NotFound:
    return NotFound(
        "the scratch project has ended, and its environments were removed",
        hint="Call `hutch.scratch()` again. One with a `name` outlives its process.",
    )
