"""Services: side containers with their own layers and network. Their data is part of every step."""

import re
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import msgspec

from hutch.core.config import Service
from hutch.core.environments import ProcessInfo
from hutch.core.names import check_name
from hutch.core.services import script_of
from hutch.errors import Error, SetupFailed
from hutch.util.threads import start_thread
from hutch.wire.messages.commands import Command
from hutch.worker.environments import scaffold
from hutch.worker.environments.background import Process, ProcessTable
from hutch.worker.environments.programs import variables_for
from hutch.worker.environments.resources import Resources
from hutch.worker.environments.users import find_user
from hutch.worker.gateway.network import Network
from hutch.worker.images.store import Image
from hutch.worker.layers.compaction import Compactor
from hutch.worker.layers.overlay import Bind
from hutch.worker.layers.store import Stack
from hutch.worker.sandbox.job import Job
from hutch.worker.sandbox.runtime import User
from hutch.worker.sandbox.sandbox import Sandbox

_SHOWN_LOG = 4000
_POSTGRESQL_PORT = 5432
_REFERENCE = re.compile(r"\$\{?(\w+)", re.ASCII)


@dataclass
class ServiceContainer:
    service: Service
    sandbox: Sandbox
    network: Network
    process: Process
    job: Job
    stack: Stack
    """Its data as of the last snapshot."""
    base_depth: int
    compactor: Compactor
    ended: threading.Event = field(default_factory=threading.Event)

    def wait_until_ready(self) -> None:
        service, job = self.service, self.job
        deadline = time.monotonic() + service.ready_seconds
        waiting = list(service.ports)
        # With no port to ask, a service that is going to fail at once gets a moment to do so.
        while not job.finished.wait(0.02 if service.ports else 0.3):
            waiting = [port for port in waiting if not _is_ready(self.network, port)]
            if not waiting:
                return
            if time.monotonic() > deadline:
                break
        cause = f"exited with status {job.exit_code}"
        if job.exit_code is None:
            cause = f"did not listen on port {waiting[0]} within {service.ready_seconds:g} s"
        log = b"".join(self.process.read(0, lambda: True))[-_SHOWN_LOG:].decode(errors="replace")
        raise SetupFailed(
            f"the service {self.process.info.name} {cause}. Its log:\n{log.rstrip()}",
            hint="Check its image, command, variables and ports.",
        )


class Services:
    """The transaction makes the calls that launch, snapshot and remove services one at a time."""

    def __init__(
        self,
        resources: Resources,
        processes: ProcessTable,
        on_change: Callable[[], None],
        *,
        names_secrets: bool,
    ) -> None:
        self._names_secrets = names_secrets
        self.processes = processes
        self.starting = threading.Lock()
        """Held until the services that are being started are ready."""
        self._resources = resources
        self._layers = resources.host.layers
        self._on_change = on_change
        self._containers: dict[str, ServiceContainer] = {}

    @property
    def is_empty(self) -> bool:
        return not self._containers

    def is_running(self, name: str) -> bool:
        container = self._containers.get(name)
        return container is not None and not container.job.exited.is_set()

    def network_for(self, port: int) -> Network | None:
        containers = list(self._containers.values())
        return next((each.network for each in containers if port in each.service.ports), None)

    def layers(self) -> set[str]:
        containers = list(self._containers.values())
        return {layer for each in containers for layer in each.stack + each.sandbox.overlay.stack}

    def own_layers(self, name: str) -> Stack:
        """What a service had written by the last snapshot."""
        container = self._containers[name]
        return container.stack[container.base_depth :]

    def snapshot(self) -> dict[str, Stack]:
        """Each service's data as it is now, copied while the whole service is frozen."""
        for container in self._containers.values():
            if draft := container.sandbox.capture(thorough=True):
                shorter = container.compactor.shortened(container.stack, container.base_depth)
                container.stack = (*shorter, self._layers.seal(draft))
        return {name: container.stack for name, container in self._containers.items()}

    def launch(
        self, name: str, service: Service, image_id: str, data: Stack | None, room: int | None
    ) -> ServiceContainer:
        """Start a service on `data`. One that has exited starts again on what it left."""
        if name in self._containers:
            self._layers.retain(data := self.snapshot()[name])
            self.remove(name)
        resources = self._resources
        image = resources.host.images.get(image_id)
        base = scaffold.scaffolded(self._layers, image)
        script = script_of(service.command)
        argv = ["sh", "-c", script] if script else []
        text = script or " ".join((*image.entrypoint, *image.command))
        command = Command(argv=argv, text=text, use_entrypoint=True, cwd=image.workdir or "/")
        user = find_user(image.user, self._layers.view(base))
        program = resources.program(command, image_id, user, service.env)
        program = replace(program, variables=self._variables(service, image, user))
        binds = [
            *scaffold.image_binds(image),
            Bind(scaffold.GATEWAY, resources.gateway.files),
            *scaffold.init_binds(resources.host.runtime()),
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
            sandbox = resources.new_sandbox(data or base, binds, room)
            undo.callback(sandbox.abandon)
            network = resources.gateway.new_network()
            undo.callback(network.close)
            process = self.processes.add(info)
            undo.callback(self.processes.remove, process)
            resources.network.route(name, network)
            for other_name, other in self._containers.items():
                other.network.route(name, network)
                network.route(other_name, other.network)
            job = process.job = resources.launch(
                sandbox, program, lambda _, output: process.write(output), network=network
            )
            undo.pop_all()
        container = ServiceContainer(
            service,
            sandbox,
            network,
            process,
            job,
            data or base,
            len(base),
            Compactor(self._layers),
        )
        process.wait = container.ended.wait
        start_thread(self._wait_for_exit, container)
        self._containers[name] = container
        return container

    def remove(self, name: str) -> None:
        """End a service at once. What it wrote since the last snapshot is not kept."""
        if container := self._containers.pop(name, None):
            container.sandbox.abandon()
            container.ended.wait()
            container.network.close()
            container.compactor.abandon()

    def remove_all(self) -> None:
        for name in list(self._containers):
            self.remove(name)

    def _variables(self, service: Service, image: Image, user: User) -> dict[str, str]:
        """Of the secrets, a service gets those that its `env` or `command` refers to."""
        gateway = self._resources.gateway
        given = gateway.variables()
        secrets = {name: given.pop(name) for name in given.keys() & gateway.policy.config.secrets}
        if self._names_secrets:
            script = script_of(service.command) or ""
            named = _REFERENCE.findall("\n".join((script, *service.env.values())))
            secrets = {name: value for name, value in secrets.items() if name in named}
        # As the image's variables, they can be used in `env`.
        image = msgspec.structs.replace(image, env=image.env | secrets)
        return variables_for(image, user, given, service.env, interactive=False)

    def _wait_for_exit(self, container: ServiceContainer) -> None:
        container.job.finished.wait()
        container.process.mark_ended(container.job)
        container.ended.set()
        self._on_change()


def _is_ready(network: Network, port: int) -> bool:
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
