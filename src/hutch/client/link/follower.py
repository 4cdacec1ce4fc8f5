"""Following one worker's changes: fetching branches, opening tunnels and running hooks."""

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
from hutch.client.host import ssh_agent
from hutch.client.link.control import Link
from hutch.client.link.status_command import StatusCommand
from hutch.client.link.telemetry import export_steps
from hutch.client.link.tunnels import Tunnels
from hutch.core.environments import Summary
from hutch.core.names import check_name
from hutch.core.runner_names import LOCAL
from hutch.errors import Disconnected, Error, NotFound
from hutch.util.threads import start_thread
from hutch.wire.connection import Connection
from hutch.wire.messages.environments import Changed, ListAllEnvironments, Watch

log = logging.getLogger(__name__)

_BATCH_SECONDS = 0.3
"""A burst of steps shares one fetch, and the branch is still current within a second."""
_ROUND_SECONDS = 0.5
_MAX_BACKLOG = 1000
_CATCH_UP_SECONDS = 3
_FINISH_SECONDS = 20

Key = tuple[str, str]
"""A project and an environment."""
Change = tuple[Summary | None, Summary | None]
"""An environment before and after. The first time that it is seen, there is no before."""

_HOOKS = (StatusCommand(), export_steps)


class Follower:
    def __init__(
        self, link: Link, worker: str, stream: socket.socket, *on_close: Callable[[], object]
    ) -> None:
        self.connection = Connection(stream, worker)
        self.tunnels = Tunnels(self.connection, link.home, is_local=worker == LOCAL)
        self._link = link
        self._worker = worker
        self._on_close = on_close
        self._repositories: dict[Path, Repository] = {}
        self._latest: dict[Key, Summary] = {}
        self._unfetched: set[Key] = set()
        self._backlog: dict[Key, list[Change]] = {}
        self._changed = threading.Condition()
        self._ended = False
        self._backlog_thread = start_thread(self._work_off_backlog)

    def follow(self) -> None:
        """Returns when the stream has ended."""
        start_thread(ssh_agent.serve, self.connection, self._link.home, self._worker)
        try:
            with suppress(Disconnected), self.connection.open(Watch(keeps_alive=False)) as call:
                for change in call.items(Changed):
                    self._attempt(self._enqueue, change)
        except Error as error:
            log.warning("%s cannot be followed: %s", self._worker, error)
        finally:
            self._end()
            self.tunnels.close()
            self._disconnect()

    def finish(self) -> None:
        """Fetch what is pending, then end the stream."""
        start_thread(self._attempt, self._catch_up).join(_CATCH_UP_SECONDS)
        self._end()
        self._backlog_thread.join(_FINISH_SECONDS)
        self._disconnect()

    def had_work(self) -> bool:
        return any(each.ports or each.status == "working" for each in self._latest.values())

    def _catch_up(self) -> None:
        """A step is acknowledged before the worker reports it, so wait for those reports."""
        listed = self.connection.call(ListAllEnvironments())
        steps = {
            (project, each.id): each.step
            for project, summaries in listed.items()
            if self._link.root_of(project)
            for each in summaries
        }

        def has_all() -> bool:
            latest = self._latest
            return all(key in latest and latest[key].step >= step for key, step in steps.items())

        with self._changed:
            self._changed.wait_for(lambda: self._ended or has_all())

    def _end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def _disconnect(self) -> None:
        self.connection.close()
        for callback in self._on_close:
            callback()

    def _enqueue(self, change: Changed) -> None:
        # A shared worker has other people's projects too, and its names are not trusted.
        if not self._link.root_of(change.project):
            return
        key = change.project, check_name(change.env)
        now = change.summary and replace(change.summary, id=change.env, runner=self._worker)
        with self._changed:
            before = self._latest.pop(key, None)
            if now:
                self._latest[key] = now
            changes = self._backlog.setdefault(key, [])
            changes.append((changes.pop()[0] if len(changes) >= _MAX_BACKLOG else before, now))
            self._changed.notify_all()
        # A stop and a start can come as one change, with a look-up between them.
        known = {before.ports if before else (), self.tunnels.declared(*key)}
        has_other_ports = known != {now.ports if now else ()}
        if has_other_ports or (not (now and before) and self.tunnels.has_choices(*key)):
            start_thread(self.tunnels.try_refresh, *key)

    def _work_off_backlog(self) -> None:
        if sys.platform == "linux":  # There it holds for this thread alone, and for its git.
            os.nice(5)
        while not self._ended or self._backlog:
            with self._changed:
                self._changed.wait_for(lambda: self._backlog or self._ended)
                self._changed.wait_for(lambda: self._ended, _BATCH_SECONDS)
                waiting = sorted(self._backlog, key=self._updated_at, reverse=True)
            # At the start every environment counts as changed. New steps must not wait for all.
            end_of_round = time.monotonic() + _ROUND_SECONDS
            for key in waiting:
                with self._changed:
                    changes = self._backlog.pop(key)
                self._attempt(self._handle, key, changes)
                if time.monotonic() > end_of_round:
                    break

    def _updated_at(self, key: Key) -> float:
        latest = self._latest.get(key)
        return latest.updated.timestamp() if latest else time.time()

    def _handle(self, key: Key, changes: list[Change]) -> None:
        project, env = key
        repository = self._repository(project)
        latest = changes[-1][1]
        if latest is None:
            transfer.delete_refs(repository, env)
        elif key in self._unfetched or any(_moves_branch(*change) for change in changes):
            self._unfetched.add(key)
            self._attempt(self._fetch, repository, key)
        for before, now in changes:
            for hook in _HOOKS if now else ():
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


def _moves_branch(before: Summary | None, now: Summary | None) -> bool:
    return not (before and now) or (before.step, before.commit) != (now.step, now.commit)
