"""Following a project's environments as they change, on every runner."""

import queue
import threading
import time
from collections.abc import Collection, Generator, Iterator
from contextlib import closing, suppress
from typing import Self

from msgspec.structs import replace

from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.connection.project import ProjectContext, list_environments
from hutch.core.environments import Status, Summary
from hutch.core.records import Step
from hutch.errors import Error, NotFound
from hutch.sdk.arguments import check_type
from hutch.util.threads import start_thread
from hutch.wire.connection import Call
from hutch.wire.encoding import decode
from hutch.wire.messages.environments import Changed, ListEnvironments, Watch

_NEEDS_THE_USER: tuple[Status, ...] = ("finished", "blocked", "over budget")
_RECONNECT_SECONDS = 2.0
_POLL_SECONDS = 0.5


class WaitedTooLong(Error):
    """Nothing changed in the time given."""


class Watcher:
    """Gives each environment as it is, then each change. A lost stream is opened again."""

    def __init__(self, project: ProjectContext) -> None:
        self._project = project
        self._changes: queue.SimpleQueue[Changed | None] = queue.SimpleQueue()
        self._calls: dict[str, Call[None]] = {}
        self._followers: dict[str, threading.Thread] = {}
        self._known: dict[str, dict[str, Summary]] = {}
        self._closed = threading.Event()
        start_thread(self._follow_every_runner)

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

    def _follow_every_runner(self) -> None:
        while not self._closed.is_set():
            for runner in self._project.workers.names():
                if runner not in self._followers or not self._followers[runner].is_alive():
                    self._followers[runner] = start_thread(self._follow, runner)
            self._closed.wait(_RECONNECT_SECONDS)

    def _follow(self, runner: str) -> None:
        project = self._project.id
        known = self._known.setdefault(runner, {})

        def publish(env: str, summary: Summary | None) -> None:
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
                    publish(env, listed.get(env))
                for change in () if self._closed.is_set() else call.items(Changed):
                    publish(change.env, change.summary)


def wait_for(
    project: ProjectContext, ids: Collection[str], until: Collection[Status], timeout: float | None
) -> Generator[Changed]:
    """Each of these environments, once, as it reaches a status of `until` or is deleted.

    With no `until`: as it changes to anything but `working`, or at once if it needs the user.
    """
    deadline = None if timeout is None else time.monotonic() + timeout
    statuses = {summary.id: summary.status for summary in list_environments(project)[0]}
    waiting = set(ids) & statuses.keys()
    with Watcher(project) as watcher:
        yield from (Changed(project.id, id, None) for id in ids if id not in statuses)
        while waiting:
            change = watcher.next(deadline and max(0, deadline - time.monotonic()))
            if change is None:
                raise WaitedTooLong(f"still waiting for {', '.join(sorted(waiting))}")
            if change.env not in waiting:
                continue
            if change.summary:
                before, statuses[change.env] = statuses[change.env], change.summary.status
                if not _ends_wait(before, change.summary.status, until):
                    continue
            waiting.remove(change.env)
            yield change


def wait_for_status(
    env: EnvironmentConnection, until: Collection[Status], timeout: float | None
) -> Status:
    for status in until:
        check_type("until", status, Status)
    check_type("timeout", timeout, float | None)
    with closing(wait_for(env.project, [env.id], until, timeout)) as changes:
        summary = next(changes).summary
    if summary is None:
        raise NotFound(f"environment {env.id} was deleted")
    return summary.status


def follow_steps(env: EnvironmentConnection, first: int) -> Iterator[Step]:
    """The steps from `first` on as they are recorded, until the environment no longer exists."""
    with env.worker.open(Watch(project=env.project.id)) as call, suppress(NotFound):
        for newest in _newest_steps(env, call):
            if newest >= first:
                yield from env.steps(first, newest)
                first = newest + 1


def _newest_steps(env: EnvironmentConnection, watch: Call[None]) -> Iterator[int]:
    """The number of the newest step, whenever it may have changed.

    A watch reports a deletion only for an environment that it has reported before. So until it
    names this one, which it never does for one that is gone or temporary, this polls.
    """
    next_poll: float | None = time.monotonic()
    while True:
        if next_poll is not None and time.monotonic() >= next_poll:
            yield env.inspect().step
            next_poll = time.monotonic() + _POLL_SECONDS
        try:
            item = watch.receive(None if next_poll is None else _POLL_SECONDS)
        except TimeoutError:
            continue
        if item is None:
            return
        if (change := decode(item[1], Changed)).env == env.id:
            if change.summary is None:
                return
            next_poll = None
            yield change.summary.step


def _ends_wait(before: Status, now: Status, until: Collection[Status]) -> bool:
    if until:
        return now in until
    return now in _NEEDS_THE_USER or now not in (before, "working")
