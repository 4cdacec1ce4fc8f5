"""Telling when a service that has started is ready, without ever waiting."""

import socket
import time

from hutch.core.output import HeadAndTail
from hutch.core.records import EndedBy
from hutch.core.text import one_line
from hutch.errors import Error
from hutch.worker.environments.services.container import ServiceContainer
from hutch.worker.gateway.network import Network
from hutch.worker.sandbox.job import Job
from hutch.worker.system import process_tree

_POSTGRESQL_PORT = 5432
_FAILING_SECONDS = 0.3
"""With no port to ask, a service that is going to fail at once gets this long to do so."""
_IDLE_SECONDS = 1.5
"""One that has done nothing for this long is not about to open a port. Scripts sleep for 1 s."""
_BUSY_SECONDS = 5
"""The longest wait for one that has no port, and never rests."""
_WORKING_TICKS = 5


class Readiness:
    def __init__(self, container: ServiceContainer, *, must_complete: bool) -> None:
        self.has_given_up = False
        """Whether it stopped waiting for a service that was still at work."""
        self._container = container
        self._ports = container.service.ports or container.exposed
        self._must_complete = must_complete
        self._closed = list(container.service.ports)
        self._has_settled = False
        self._last_work = container.started, 0
        self._check: Job | None = None
        self._check_due = 0.0
        self._output = HeadAndTail(300)
        self._last_failure = ""

    def is_ready(self) -> bool:
        """For a service that is still running."""
        container, service = self._container, self._container.service
        age = time.monotonic() - container.started
        if self._must_complete:
            return False
        if service.wait_for_ports and not container.run_check:
            self._closed = [each for each in self._closed if not _accepts(container.network, each)]
            container.has_answered = bool(service.ports) and not self._closed
            return not self._closed and (bool(service.ports) or age > _FAILING_SECONDS)
        # The images of PostgreSQL and MySQL first run a server that has only a Unix socket. A
        # health check would take that one for the real one, if it were asked this often.
        self._has_settled = self._has_settled or self._is_settled(age)
        return self._has_settled and (container.run_check is None or self._passes_check(age))

    def lack(self) -> str:
        """What it has not done, as words that can follow its name."""
        within = f"within {self._container.service.ready_seconds:g} s"
        if self._must_complete:
            return f"did not finish {within}"
        if self._container.run_check:
            return f"did not pass its health check {within}{self._last_failure}"
        if self._closed:
            return f"did not listen on port {self._closed[0]} {within}"
        return f"was not ready {within}"

    def is_preparing(self) -> bool:
        """Whether it is at work, and has no port open yet."""
        container = self._container
        container.has_answered |= any(_accepts(container.network, port) for port in self._ports)
        if container.has_answered or container.job.exited.is_set():
            return False
        return self._idle_seconds() < (_IDLE_SECONDS if self._ports else _FAILING_SECONDS)

    def _is_settled(self, age: float) -> bool:
        """Whether it listens on a port, or it is no use waiting for that."""
        container, half = self._container, self._container.service.ready_seconds / 2
        if (container.run_check and not self._ports) or not self.is_preparing():
            return not container.job.exited.is_set()
        self.has_given_up = age > (half if self._ports else min(_BUSY_SECONDS, half))
        return self.has_given_up

    def _idle_seconds(self) -> float:
        pids, now = process_tree.tree([self._container.job.pid]), time.monotonic()
        ticks = sum(map(process_tree.cpu_ticks, pids))
        if abs(ticks - self._last_work[1]) >= _WORKING_TICKS or any(
            map(process_tree.is_busy, pids)
        ):
            self._last_work = now, ticks
        return now - self._last_work[0]

    def _passes_check(self, age: float) -> bool:
        container = self._container
        if (check := self._check) and check.finished.is_set():
            if check.exit_code == 0:
                container.has_answered = True
                return True
            said = one_line(self._output.text(), 300).strip()
            end = "timed out" if check.ended_by else f"exited with status {check.exit_code}"
            self._last_failure = f" (it {end}{f': {said}' if said else ''})"
            self._check, self._check_due = None, time.monotonic() + min(age / 10, 2)
        elif check is None and container.run_check and time.monotonic() >= self._check_due:
            output = self._output = HeadAndTail(300)
            try:
                self._check = container.run_check(lambda _, data: output.write(data))
            except (Error, OSError) as error:  # Such as when the service has just ended.
                self._last_failure = f" ({one_line(str(error), 300)})"
                self._check_due = time.monotonic() + 0.5
            else:
                settings = container.service.healthcheck
                self._check.kill_after(
                    settings.timeout_seconds if settings else 30, EndedBy.TIMEOUT
                )
        return False


def _accepts(network: Network, port: int) -> bool:
    try:
        with network.dial(port) as connection:
            return port != _POSTGRESQL_PORT or _accepts_logins(connection)
    except (OSError, Error):
        return False


def _accepts_logins(connection: socket.socket) -> bool:
    """PostgreSQL listens while it recovers, as a fork's copy does, but refuses clients."""
    startup = (3 << 16).to_bytes(4) + b"user\0postgres\0\0"
    connection.settimeout(1)
    connection.sendall((len(startup) + 4).to_bytes(4) + startup)
    try:
        return b"C57P03\0" not in connection.recv(1024)
    except TimeoutError:
        return True
