"""Reaching the worker of each runner."""

import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from hutch.client.link.control import Link, no_answer
from hutch.client.link.requests import ExportSteps, ListTunnels
from hutch.client.runners.catalog import RunnerCatalog
from hutch.core.runner_names import LOCAL, default_runner, runner_of
from hutch.core.streams import Progress
from hutch.errors import Disconnected, Error, NotFound, Unavailable
from hutch.util.threads import start_thread
from hutch.wire.connection import Connection
from hutch.wire.local import (
    reach_worker_of_this_release,
    running_worker,
    stop_local_worker,
    wait_if_dying,
)
from hutch.wire.messages.base import Reply, Request
from hutch.wire.messages.worker import GetStatus, WorkerStatus

if TYPE_CHECKING:
    from hutch.client.git.repository import Repository

_PLACEMENT_SECONDS = 10


class Workers:
    """Safe to share between threads. Without a repository, no branch is kept current."""

    def __init__(
        self, home: Path, repository: "Repository | None" = None, progress: Progress | None = None
    ) -> None:
        self.link = Link(home)
        self._home = home
        self._repository = repository
        self._progress: Progress = progress or (lambda line: None)
        self._catalog = RunnerCatalog(home)
        self._connections: dict[str, Connection] = {}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._link_checked = 0.0

    def names(self) -> list[str]:
        """Every worker that may hold an environment."""
        local = [LOCAL] if sys.platform == "linux" else []
        return local + [name for each in self._catalog.all() for name in each.worker_names()]

    def names_on(self, runner: str | None) -> list[str]:
        """The workers of one runner. None is the default one."""
        runner = runner or default_runner()
        name = runner_of(runner)
        if chosen := [each for each in self.names() if runner in (each, runner_of(each))]:
            return chosen
        raise NotFound(f"there is no runner {runner}", hint=f"`hutch runner add {name}` adds it.")

    def place(self, runner: str | None) -> str:
        """The worker for a new environment: the emptiest of a runner, which is added if new."""
        runner = runner or default_runner()
        if runner == LOCAL:
            return LOCAL
        if not self._catalog.get(runner_of(runner)):
            from hutch.client.connection.runner_setup import RunnerSetup  # Slow to import.

            RunnerSetup(self._home, self._progress).ensure(runner)
        candidates = self.names_on(runner)
        if len(candidates) == 1:
            return candidates[0]
        import random

        random.shuffle(candidates)  # Callers who ask at the same moment see the same loads.
        loads, errors = self._ask(candidates, GetStatus(), _PLACEMENT_SECONDS)
        if not loads:
            loads, errors = self._ask(candidates, GetStatus(), until=lambda _: True)
        if not loads:
            raise errors[candidates[0]]
        return min(filter(loads.get, candidates), key=lambda name: loads[name].environments)

    def connection(self, runner: str, seconds: float | None = None) -> Connection:
        """Starts the worker and the link if need be. A remote one may take `seconds` to reach."""
        with self._locks[runner]:
            connection = self._connections.get(runner)
            if connection is None or connection.closed:
                if connection and runner == LOCAL:
                    wait_if_dying(self._home / "worker")
                connection = self._connections[runner] = self._connect(runner, seconds)
                self._link_checked = 0.0
        if self._is_link_check_due():
            self._link_checked = time.monotonic()
            # On a full disk, the call that makes room must still work.
            with suppress(Error, OSError):
                self._register_project()
                self.link.start()
                self._send_telemetry_settings()
        return connection

    def connection_nowait(self, runner: str) -> Connection | None:
        """None if `connection` has work to do first."""
        connection = self._connections.get(runner)
        if connection is None or connection.closed or self._is_link_check_due():
            return None
        return connection

    def ask_all(
        self,
        request: Request[Reply],
        *,
        seconds: float | None = None,
        until: Callable[[Reply], bool] | None = None,
    ) -> tuple[dict[str, Reply], dict[str, Error]]:
        """Each worker's reply, and why the others gave none.

        Remote workers get `seconds` to answer. A reply that satisfies `until` ends the wait.
        """
        names = self.names()
        # Where user namespaces are forbidden, the local worker has never run, and holds nothing.
        if len(names) > 1 and not (self._home / "worker/layers").exists():
            names = [name for name in names if name != LOCAL]
        return self._ask(names, request, seconds, until)

    def tunnels(self, runner: str, env: str) -> dict[int, int]:
        """For each of an environment's forwarded ports, the port on this machine's loopback."""
        assert self._repository
        self.connection(runner)
        return self.link.call(ListTunnels(worker=runner, project=self._repository.id, env=env))

    def status(self) -> WorkerStatus | None:
        """Of the local worker; None if it is not running. Starts nothing."""
        if stream := running_worker(self._home / "worker"):
            with suppress(Disconnected), closing(Connection(stream)) as connection:
                return connection.call(GetStatus())
        return None

    def stop(self) -> bool:
        """Stop the link and the local worker. False if the worker was not running.

        When this returns, neither writes to the state folder any more.
        """
        self.link.stop()
        was_running = stop_local_worker(self._home / "worker")
        if stale := self._connections.pop(LOCAL, None):
            stale.close()
        return was_running

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    def _is_link_check_due(self) -> bool:
        return self._repository is not None and time.monotonic() - self._link_checked > 1

    def _register_project(self) -> None:
        if self._repository:
            self.link.register_project(self._repository.id, self._repository.root)

    def _send_telemetry_settings(self) -> None:
        if any(name.startswith("OTEL_") for name in os.environ):
            from hutch.client.link.telemetry import link_variables

            if variables := link_variables():
                self.link.call(ExportSteps(variables=variables))

    def _connect(self, worker: str, seconds: float | None) -> Connection:
        if worker != LOCAL:
            self._register_project()
            return self.link.reach(worker, self._progress, seconds)
        stream = reach_worker_of_this_release(self._home / "worker")
        try:
            with suppress(OSError):  # The worker can be used without a link.
                self.link.replace_other_release()
        except Error:
            stream.close()
            raise
        return Connection(stream)

    def _ask(
        self,
        workers: Sequence[str],
        request: Request[Reply],
        seconds: float | None = None,
        until: Callable[[Reply], bool] | None = None,
    ) -> tuple[dict[str, Reply], dict[str, Error]]:
        replies: dict[str, Reply] = {}
        errors: dict[str, Error] = {}
        for worker, answer in self._answers(workers, request, seconds):
            if isinstance(answer, Error):
                errors[worker] = answer
                continue
            replies[worker] = answer
            if until and until(answer):
                break
        return replies, errors

    def _answers(
        self, workers: Sequence[str], request: Request[Reply], seconds: float | None
    ) -> Iterator[tuple[str, Reply | Error]]:
        """The local worker's first, since it often suffices. The others are asked side by side."""
        if LOCAL in workers:
            yield LOCAL, self._answer(LOCAL, request, None)
        waiting = set(workers) - {LOCAL}
        arrivals: SimpleQueue[tuple[str, Reply | Error]] = SimpleQueue()
        deadline = seconds and time.monotonic() + seconds

        def ask(worker: str) -> None:
            arrivals.put((worker, self._answer(worker, request, seconds)))

        for worker in waiting:
            start_thread(ask, worker)
        with suppress(Empty):
            while waiting:
                arrival = arrivals.get(timeout=deadline and max(0, deadline - time.monotonic()))
                waiting.remove(arrival[0])
                yield arrival
        yield from ((worker, no_answer(worker, seconds or 0)) for worker in sorted(waiting))

    def _answer(self, worker: str, request: Request[Reply], seconds: float | None) -> Reply | Error:
        try:
            connection = self.connection(worker, seconds)
            with suppress(Disconnected):  # An idle worker may have been leaving.
                return connection.call(request, self._progress)
            return self.connection(worker, seconds).call(request, self._progress)
        except Error as error:
            return error
        except OSError as error:
            return Unavailable(f"runner {worker}: {error}", hint=f"Check {self._home}.")
