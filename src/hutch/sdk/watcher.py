"""Following a project's environments as they change, on every runner."""

import queue
import threading
import time
from collections.abc import Collection, Generator
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from hutch.core.environments import Status, Summary
from hutch.errors import Error
from hutch.wire.connection import Call
from hutch.wire.messages.environments import Changed, ListEnvironments, Watch

if TYPE_CHECKING:
    from hutch.sdk.project import Project

NEEDS_THE_USER: tuple[Status, ...] = ("finished", "blocked", "over budget")
_LOOK_AROUND_SECONDS = 2.0


class WaitedTooLong(Error):
    """Nothing changed in the time given."""


class Watcher:
    """Gives each environment as it is, then each change. A lost stream is opened again."""

    def __init__(self, project: "Project") -> None:
        self._project = project
        self._changes: queue.SimpleQueue[Changed | None] = queue.SimpleQueue()
        self._calls: dict[str, Call[None]] = {}
        self._followers: dict[str, threading.Thread] = {}
        self._known: dict[str, dict[str, Summary]] = {}
        self._closed = threading.Event()
        threading.Thread(target=self._look_around, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._closed.set()
        self._changes.put(None)
        for call in list(self._calls.values()):
            call.cancel()

    def next(self, timeout: float | None = None) -> Changed | None:
        """None once closed, or after `timeout` seconds."""
        try:
            return self._changes.get(timeout=timeout)
        except queue.Empty:
            return None

    def _look_around(self) -> None:
        while not self._closed.is_set():
            for runner in self._project.workers.names():
                if runner not in self._followers or not self._followers[runner].is_alive():
                    follower = threading.Thread(target=self._follow, args=(runner,), daemon=True)
                    self._followers[runner] = follower
                    follower.start()
            self._closed.wait(_LOOK_AROUND_SECONDS)

    def _follow(self, runner: str) -> None:
        project = self._project.repository.id
        known = self._known.setdefault(runner, {})

        def pass_on(env: str, summary: Summary | None) -> None:
            before = known.get(env)
            if summary is None:
                known.pop(env, None)
            elif before and before.created == summary.created and before.step > summary.step:
                return  # The stream's first items may be older than the list.
            else:
                summary = known[env] = replace(summary, runner=runner)
            if summary != before:
                self._changes.put(Changed(project, env, summary))

        with suppress(Error):
            connection = self._project.workers.connection(runner)
            with connection.open(Watch(project=project)) as call:
                self._calls[runner] = call
                listed = {
                    each.id: each for each in connection.call(ListEnvironments(project=project))
                }
                for env in [*listed, *(known.keys() - listed)]:
                    pass_on(env, listed.get(env))
                for change in () if self._closed.is_set() else call.items(Changed):
                    pass_on(change.env, change.summary)


def wait_for(
    project: "Project", ids: Collection[str], until: Collection[Status], timeout: float | None
) -> Generator[Changed]:
    """Each of these environments, once, as it reaches a status of `until` or is deleted.

    With no `until`: as it changes to anything but `working`, or at once if it needs the user.
    """
    deadline = None if timeout is None else time.monotonic() + timeout
    statuses = {summary.id: summary.status for summary in project.list()}
    waiting = set(ids) & statuses.keys()
    with Watcher(project) as watcher:
        yield from (Changed(project.repository.id, id, None) for id in ids if id not in statuses)
        while waiting:
            change = watcher.next(deadline and max(0, deadline - time.monotonic()))
            if change is None:
                raise WaitedTooLong(f"still waiting for {', '.join(sorted(waiting))}")
            if change.env not in waiting:
                continue
            if change.summary:
                before, statuses[change.env] = statuses[change.env], change.summary.status
                if not _has_arrived(before, change.summary.status, until):
                    continue
            waiting.remove(change.env)
            yield change


def _has_arrived(before: Status, now: Status, until: Collection[Status]) -> bool:
    if until:
        return now in until
    return now in NEEDS_THE_USER or now not in (before, "working")
