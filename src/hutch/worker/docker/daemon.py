"""dockerd, for one mount of an environment. It runs in a container beside that of the commands."""

import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from hutch.core.config import Config
from hutch.core.output import HeadAndTail
from hutch.core.records import EndedBy
from hutch.core.streams import Stream
from hutch.core.text import one_line
from hutch.errors import Error, Refused, Unavailable
from hutch.util.threads import start_thread
from hutch.worker.docker import file_system
from hutch.worker.docker.api_socket import ApiSocket
from hutch.worker.docker.settings import API_SOCKET, daemon_settings
from hutch.worker.gateway.environment_gateway import EnvironmentGateway
from hutch.worker.gateway.network import Network
from hutch.worker.layers.root import SAME_MOUNT
from hutch.worker.sandbox.job import Job, Sink
from hutch.worker.sandbox.runtime import Isolation, Nesting, Program, Runtime
from hutch.worker.sandbox.sandbox import Sandbox
from hutch.worker.system import linux, process_tree
from hutch.worker.system.cgroups import Cgroup

_STARTING_SECONDS = 120
_IDLE_SECONDS, _LOOKING_SECONDS = 600, 20
_RETRY_SECONDS = 1
"""A client tries several requests, and each would wait for the same failure."""
_KEPT_OUTPUT = 4000


@dataclass(frozen=True)
class Confinement:
    """What the engine shares with the environment's commands."""

    config: Config
    runtime: Runtime
    gateway: EnvironmentGateway
    network: Network
    cgroup: Cgroup
    rlimits: dict[int, int]
    sink: Sink


class Daemon:
    sandbox: Sandbox
    """The mount that has its socket."""

    def __init__(self, gateway: EnvironmentGateway) -> None:
        self.on_first_use: Callable[[], object] = _not_in_setup
        """Must call `launch`, and see to it that the mount stays while the job runs."""
        self.socket = ApiSocket(gateway, self._connect)
        self.job: Job | None = None
        self._policy = gateway.policy
        self._run_folder: int | None = None
        self._output = HeadAndTail(_KEPT_OUTPUT)
        self._failure: tuple[float, Error] | None = None
        self._last_used = time.monotonic()
        self._lock = threading.Lock()

    @property
    def is_running(self) -> bool:
        return self.job is not None and not self.job.exited.is_set()

    def launch(self, within: Confinement, data: Path) -> Job:
        def on_output(stream: Stream, piece: bytes) -> None:
            output.write(piece)
            within.sink(stream, piece)

        def confine(isolation: Isolation) -> Isolation:
            owner, nesting = within.network.owner, Nesting.CONTAINERS
            return replace(isolation, root=files.root, user_namespace=owner, nesting=nesting)

        output = self._output = HeadAndTail(_KEPT_OUTPUT)
        overlay, gateway = self.sandbox.overlay, within.gateway
        within.network.admit_bridges()
        settings = daemon_settings(overlay.root, within.config.network)
        with file_system.mounted(overlay, data, settings) as files:
            variables = gateway.settings.variables(gateway.policy.intercepts_tls)
            variables = variables | {"PATH": files.search_path, "HOME": "/run"}
            program = Program(["dockerd"], variables, rlimits=within.rlimits)
            job = self.job = self.sandbox.run_alone(
                within.runtime, program, within.network.namespace, within.cgroup, on_output, confine
            )
            self._run_folder = os.open(files.run, os.O_PATH)
        start_thread(self._stop_when_idle, job, self._run_folder)
        return job

    def stop(self) -> None:
        """Let the engine end its containers, and wait for that."""
        if job := self.job:
            job.stop(EndedBy.STOP)
            job.finished.wait()

    def _connect(self) -> socket.socket:
        with self._lock:
            self._last_used = time.monotonic()
            if self._failure and self._last_used < self._failure[0]:
                raise self._failure[1]
            try:
                if self.job and self.job.ended_by:
                    self.job.exited.wait()
                if not self.is_running:
                    self.on_first_use()
                return self._wait_for_api()
            except OSError as error:
                failure: Error = Unavailable(str(error), hint="Run `hutch doctor`.")
            except Error as error:
                failure = error
            self._failure = time.monotonic() + _RETRY_SECONDS, failure
            raise failure

    def _wait_for_api(self) -> socket.socket:
        assert self.job
        for _ in process_tree.polling(_STARTING_SECONDS):
            if self.job.finished.is_set():
                output = self._policy.scrubber.text(self._output.text())
                last_line = output.rstrip().rpartition("\n")[2]
                raise Unavailable(f"dockerd has ended: {one_line(last_line, 500)}")
            with suppress(OSError):
                return self._dial()
        raise Unavailable(f"dockerd did not answer within {_STARTING_SECONDS} s")

    def _dial(self) -> socket.socket:
        """Root inside controls the folder, so no link in it is followed."""
        if self._run_folder is None:
            raise ConnectionRefusedError
        opened = linux.openat2(self._run_folder, API_SOCKET, os.O_PATH, SAME_MOUNT)
        with linux.descriptor(opened), socket.socket(socket.AF_UNIX) as stream:
            stream.settimeout(_STARTING_SECONDS)
            stream.connect(f"/proc/self/fd/{opened}")
            return stream.dup()

    def _stop_when_idle(self, job: Job, run_folder: int) -> None:
        while not job.exited.wait(_LOOKING_SECONDS):
            depths = map(process_tree.depth, process_tree.tree([job.pid]))
            with self._lock:
                if self.socket.has_clients or any(depth > 1 for depth in depths):
                    self._last_used = time.monotonic()
                elif time.monotonic() - self._last_used > _IDLE_SECONDS:
                    job.stop(EndedBy.STOP)
        with self._lock:
            if self._run_folder == run_folder:
                self._run_folder = None
            os.close(run_folder)


def _not_in_setup() -> None:
    raise Refused(
        "`setup` has none, since its result holds only files",
        hint="Move the command to `install`.",
    )
