"""Side containers. Each has its own layers and network, and its data is part of every step."""

import socket
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from hutch.core.config import Service
from hutch.core.environments import ProcessInfo
from hutch.core.names import check_name
from hutch.errors import Error, SetupFailed
from hutch.wire.messages.commands import Command
from hutch.worker.environments import scaffold
from hutch.worker.environments.background import Process
from hutch.worker.environments.programs import find_user
from hutch.worker.gateway.network import Network
from hutch.worker.layers.compaction import Compactor
from hutch.worker.layers.overlay import Bind
from hutch.worker.layers.store import Stack
from hutch.worker.sandbox.job import Job
from hutch.worker.sandbox.sandbox import Sandbox

if TYPE_CHECKING:
    from hutch.worker.environments.environment import Environment

_SHOWN_LOG = 4000
_POSTGRESQL = 5432


@dataclass
class _Running:
    machine: Sandbox
    network: Network
    process: Process
    job: Job
    stack: Stack
    floor: int
    compactor: Compactor
    ended: threading.Event = field(default_factory=threading.Event)


class Services:
    def __init__(self, env: "Environment") -> None:
        self._env = env
        self._store = env.worker.layers
        self._running: dict[str, _Running] = {}
        self._starting = threading.Lock()

    def __bool__(self) -> bool:
        return bool(self._running)

    def ensure(self) -> None:
        """Start the declared services that do not run, and wait until all are ready."""
        recipe = self._env.recipe
        with self._starting:
            for name, service in recipe.services.items():
                if name not in self._running or self._running[name].job.exited.is_set():
                    self.start(name, service, recipe.service_images[name])

    def try_to_ensure(self) -> None:
        """For after a step that is recorded already: the next command reports a failure."""
        with suppress(Error):
            self.ensure()

    def start(self, name: str, service: Service, image_id: str) -> None:
        with self._env.lock:
            data = self._env.state.services.get(name)
            if name in self._running:
                data = self.snapshot()[name]
                self.drop(name)
            running = self._running[name] = self._launch(name, service, image_id, data)
        try:
            self._await(name, service, running)
        except BaseException:
            with self._env.lock:
                self.drop(name)
            raise
        finally:
            self._env.changed()

    def network_for(self, port: int) -> Network | None:
        running = list(self._running.values())
        return next((each.network for each in running if port in each.process.info.ports), None)

    def snapshot(self) -> dict[str, Stack]:
        """Each service's data as it is now, copied while the whole service stands still."""
        for running in self._running.values():
            if draft := running.machine.capture(thorough=True):
                shorter = running.compactor.shortened(running.stack, running.floor)
                running.stack = (*shorter, self._store.seal(draft))
        return self._env.state.services | {name: each.stack for name, each in self._running.items()}

    def layers(self) -> set[str]:
        stacks = (
            (*each.stack, *each.machine.overlay.stack) for each in list(self._running.values())
        )
        return {layer for stack in stacks for layer in stack}

    def drop(self, name: str) -> None:
        """End a service at once. What it wrote since the last snapshot is not kept."""
        if running := self._running.pop(name, None):
            running.machine.abandon()
            running.ended.wait()
            running.network.close()
            running.compactor.abandon()

    def drop_all(self) -> None:
        for name in list(self._running):
            self.drop(name)

    def _launch(self, name: str, service: Service, image_id: str, data: Stack | None) -> _Running:
        env, resources = self._env, self._env.resources
        image = env.worker.images.get(image_id)
        floor = scaffold.scaffolded(self._store, image)
        argv = ["sh", "-c", service.command] if service.command else []
        text = service.command or " ".join((*image.entrypoint, *image.command))
        command = Command(argv=argv, text=text, use_entrypoint=True, cwd=image.workdir or "/")
        user = find_user(image.user, self._store.view(floor))
        program = resources.program(command, image_id, user, service.env)
        binds = [
            *scaffold.image_binds(image),
            Bind(scaffold.GATEWAY, env.guard.files),
            *scaffold.init_binds(env.worker.runtime),
        ]
        info = ProcessInfo(
            name=check_name(name, "a service"),
            kind="service",
            command=text,
            status="running",
            started=datetime.now(UTC),
            ports=service.ports,
        )
        with ExitStack() as undo:
            machine = resources.mount(data or floor, binds)
            undo.callback(machine.abandon)
            network = env.guard.network()
            undo.callback(network.close)
            process = env.processes.add(info)
            undo.callback(env.processes.remove, process)
            resources.network.route(name, network)
            for other, running in self._running.items():
                running.network.route(name, network)
                network.route(other, running.network)
            job = process.job = resources.launch(
                machine, program, lambda _, output: process.write(output), network=network
            )
            undo.pop_all()
        running = _Running(
            machine, network, process, job, data or floor, len(floor), Compactor(self._store)
        )
        process.conclude = running.ended.wait
        threading.Thread(target=self._attend, args=[running], daemon=True).start()
        return running

    def _attend(self, running: _Running) -> None:
        running.job.finished.wait()
        running.process.end(running.job)
        running.ended.set()
        self._env.changed()

    def _await(self, name: str, service: Service, running: _Running) -> None:
        deadline = time.monotonic() + service.ready_seconds
        waiting = list(service.ports)
        # With no port to ask, a service that is going to fail at once gets a moment to do so.
        while not running.job.finished.wait(0.02 if service.ports else 0.3):
            waiting = [port for port in waiting if not _is_ready(running.network, port)]
            if not waiting:
                return
            if time.monotonic() > deadline:
                break
        cause = f"exited with status {running.job.exit_code}"
        if running.job.exit_code is None:
            cause = f"did not listen on port {waiting[0]} within {service.ready_seconds:g} s"
        log = b"".join(running.process.read(0, lambda: True))[-_SHOWN_LOG:]
        raise SetupFailed(
            f"the service {name} {cause}. Its log:\n{log.decode(errors='replace').rstrip()}",
            hint="Check its image, command, variables and ports.",
        )


def _is_ready(network: Network, port: int) -> bool:
    try:
        with network.dial(port) as connection:
            return port != _POSTGRESQL or _takes_logins(connection)
    except (OSError, Error):
        return False


def _takes_logins(connection: socket.socket) -> bool:
    """PostgreSQL listens while it recovers, as a fork's copy does, and turns clients away."""
    hello = (3 << 16).to_bytes(4) + b"user\0postgres\0\0"
    connection.settimeout(1)
    connection.sendall((len(hello) + 4).to_bytes(4) + hello)
    try:
        return b"C57P03\0" not in connection.recv(1024)
    except TimeoutError:
        return True
