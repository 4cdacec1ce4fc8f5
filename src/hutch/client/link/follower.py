"""Following one worker's changes, and doing on the user's side what they call for."""

import logging
import os
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from hutch.client.git import transfer
from hutch.client.git.repository import Repository
from hutch.client.link.control import Link
from hutch.client.link.hooks import ON_CHANGE, WHILE_CONNECTED
from hutch.client.link.tunnels import Tunnels
from hutch.client.runners.names import LOCAL
from hutch.core.environments import Summary
from hutch.core.names import check_name
from hutch.errors import Disconnected, Error, NotFound
from hutch.util.threads import in_thread
from hutch.wire.connection import Connection
from hutch.wire.messages.environments import Changed, Watch

log = logging.getLogger(__name__)

GATHER_SECONDS = 0.3
"""A burst of steps shares one fetch, and the branch is still current within a second."""
_ROUND_SECONDS = 0.5
_MOST_WAITING = 1000
_FINISH_SECONDS = 20

Key = tuple[str, str]
"""A project and an environment."""
Change = tuple[Summary | None, Summary | None]
"""Before and after."""


class Follower:
    def __init__(
        self, link: Link, worker: str, stream: socket.socket, *at_end: Callable[[], object]
    ) -> None:
        self.connection = Connection(stream, worker)
        self.tunnels = Tunnels(self.connection, nearby=worker == LOCAL)
        self._link = link
        self._worker = worker
        self._at_end = at_end
        self._repositories: dict[Path, Repository] = {}
        self._latest: dict[Key, Summary] = {}
        self._unfetched: set[Key] = set()
        self._backlog: dict[Key, list[Change]] = {}
        self._news = threading.Condition()
        self._ended = False
        self._catching_up = in_thread(self._catch_up)

    def follow(self) -> None:
        """Returns when the stream has ended."""
        for hook in WHILE_CONNECTED:
            in_thread(hook, self.connection, self._link.home, self._worker)
        try:
            with suppress(Disconnected), self.connection.open(Watch(keeps_alive=False)) as call:
                for change in call.items(Changed):
                    self._attempt(self._take, change)
        except Error as error:
            log.warning("%s cannot be followed: %s", self._worker, error)
        finally:
            self._end()
            self.tunnels.close()
            self._hang_up()

    def finish(self) -> None:
        """Fetch what is pending, then end the stream."""
        self._end()
        self._catching_up.join(_FINISH_SECONDS)
        self._hang_up()

    def had_work(self) -> bool:
        return any(each.ports or each.status == "working" for each in self._latest.values())

    def _end(self) -> None:
        with self._news:
            self._ended = True
            self._news.notify()

    def _hang_up(self) -> None:
        self.connection.close()
        for callback in self._at_end:
            callback()

    def _take(self, change: Changed) -> None:
        # A shared worker also has other people's projects, and is not believed about names.
        if not self._link.root_of(change.project):
            return
        key = change.project, check_name(change.env)
        now = change.summary and replace(change.summary, id=change.env, runner=self._worker)
        before = self._latest.pop(key, None)
        if now:
            self._latest[key] = now
        if (now.ports if now else ()) != (before.ports if before else ()):
            in_thread(self.tunnels.follow, *key)
        with self._news:
            changes = self._backlog.setdefault(key, [])
            if len(changes) >= _MOST_WAITING:
                before = changes.pop()[0]
            changes.append((before, now))
            self._news.notify()

    def _catch_up(self) -> None:
        if sys.platform == "linux":  # There it holds for this thread alone, and for its git.
            os.nice(5)
        while not self._ended or self._backlog:
            with self._news:
                self._news.wait_for(lambda: self._backlog or self._ended)
                self._news.wait_for(lambda: self._ended, GATHER_SECONDS)
                waiting = sorted(self._backlog, key=self._freshness, reverse=True)
            # At the start every environment is news. Fresh steps must not wait behind them all.
            end_of_round = time.monotonic() + _ROUND_SECONDS
            for key in waiting:
                with self._news:
                    changes = self._backlog.pop(key)
                self._attempt(self._handle, key, changes)
                if time.monotonic() > end_of_round:
                    break

    def _freshness(self, key: Key) -> float:
        latest = self._latest.get(key)
        return latest.updated.timestamp() if latest else time.time()

    def _handle(self, key: Key, changes: list[Change]) -> None:
        project, env = key
        repository = self._repository(project)
        latest = changes[-1][1]
        if latest is None:
            transfer.delete_refs(repository, env)
        elif key in self._unfetched or any(_moves(*change) for change in changes):
            self._unfetched.add(key)
            self._attempt(self._fetch, repository, key)
        for before, now in changes:
            for hook in ON_CHANGE if now else ():
                self._attempt(hook, repository, self.connection, before, now)

    def _fetch(self, repository: Repository, key: Key) -> None:
        transfer.fetch(repository, self.connection, key[1])
        self._unfetched.discard(key)

    def _repository(self, project: str) -> Repository:
        root = self._link.root_of(project)
        if root is None or not root.is_dir():
            raise NotFound(f"the project {project} has moved")
        if root not in self._repositories or self._repositories[root].id != project:
            self._repositories[root] = Repository.discover(root)
        if self._repositories[root].id != project:
            raise NotFound(f"{root} holds another project now")
        return self._repositories[root]

    def _attempt(self, work: Callable[..., object], *args: object) -> None:
        """One failure must not stop the rest. What has gone meanwhile is no failure."""
        try:
            with suppress(NotFound, Disconnected):
                work(*args)
        except Exception:
            log.exception("a change on %s was not followed", self._worker)


def _moves(before: Summary | None, now: Summary | None) -> bool:
    return not (before and now) or (before.step, before.commit) != (now.step, now.commit)
