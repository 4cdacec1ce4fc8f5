"""The services of one environment, with their data and their networks."""

import threading
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from hutch.core.config import Service
from hutch.core.environments import ProcessInfo
from hutch.core.names import check_name
from hutch.core.records import EndedBy
from hutch.core.services import forwarded_ports, published_ports, script_of
from hutch.util.threads import start_thread
from hutch.worker.environments import scaffold
from hutch.worker.environments.background import ProcessTable
from hutch.worker.environments.resources import Resources
from hutch.worker.environments.services.container import ServiceContainer
from hutch.worker.environments.services.data import completion_key
from hutch.worker.environments.services.networks import Networks
from hutch.worker.environments.services.plan import Plan
from hutch.worker.environments.services.programs import Programs
from hutch.worker.environments.services.storage import Storage
from hutch.worker.environments.users import find_user
from hutch.worker.gateway.network import Network
from hutch.worker.layers.store import Stack
from hutch.worker.sandbox.job import stop_together

_EARLIER_LOG = 64 << 10
_STABLE_SECONDS, _LONGEST_PAUSE = 10, 30
"""After a shorter run, the pause before a restart doubles."""


class _Failure(NamedTuple):
    commit: str
    """The service is not tried again with this one."""
    note: str


class Services:
    """The transaction makes the calls that launch, snapshot and remove services one at a time."""

    def __init__(
        self,
        resources: Resources,
        processes: ProcessTable,
        on_change: Callable[[], None],
        restart: Callable[[ServiceContainer], None],
    ) -> None:
        """`restart` is called in a thread of its own, for one whose policy asks for that."""
        self.processes = processes
        self.starting = threading.Lock()
        """Held until the services that are being started are ready."""
        self.generation = 0
        """Grows whenever all are removed."""
        self.holds_mount = False
        """Whether they have a reference to the environment's sandbox, and must give it back."""
        self._resources = resources
        self._layers = resources.host.layers
        self._on_change, self._restart = on_change, restart
        self._networks = Networks(resources)
        self._containers: dict[str, ServiceContainer] = {}
        self.storage = Storage(resources)
        self._completed: dict[str, bool] = {}
        """Whether each has done its work, where that may be newer than the last step."""
        self._failures: dict[str, _Failure] = {}
        self._asked_again: set[str] = set()
        self._pauses: dict[str, float] = {}

    # What there is

    @property
    def is_empty(self) -> bool:
        return not self._containers

    @property
    def have_answered(self) -> bool:
        """False if one may be in the middle of something, such as seeding a database."""
        return all(it.has_answered or it.has_completed for it in list(self._containers.values()))

    def sharing_files(self) -> list[str]:
        """Those that have a part of the environment's own file system mounted."""
        return [each.name for each in list(self._containers.values()) if each.shares_files]

    def still_preparing(self) -> list[str]:
        """Those that were taken for ready only because the wait was long."""
        containers = list(self._containers.values())
        return [it.name for it in containers if it.is_preparing and it.is_preparing()]

    def is_present(self, container: ServiceContainer) -> bool:
        return self._containers.get(container.name) is container

    def due(self, plan: Plan) -> list[str]:
        """Those that a command should start first."""
        due = []
        for name in plan.services:
            container = self._containers.get(name)
            if container and (container.has_completed or not container.job.exited.is_set()):
                is_due = container.has_completed and name in self._asked_again
            elif name in self._asked_again:
                is_due = True
            else:
                failure = self._failures.get(name)
                has_failed = failure and failure.commit == plan.commit
                is_due = not (has_failed or self.is_done(name, plan.data()))
            due += [name] * is_due
        return due

    def is_done(self, name: str, recorded: Mapping[str, Stack]) -> bool:
        """Whether it runs once, and has done so."""
        if (container := self._containers.get(name)) and name not in self._asked_again:
            return container.has_completed
        return self._completed.get(name, completion_key(name) in recorded)

    def failures(self) -> dict[str, str]:
        """A note on each that could not start, or that has crashed since."""
        crashed = {
            each.name: f"The service {each.name} {each.end}."
            for each in list(self._containers.values())
            if each.job.exit_code and each.job.ended_by != EndedBy.STOP
        }
        return crashed | {name: each.note for name, each in self._failures.copy().items()}

    def down(self) -> set[str]:
        """Those that could not start, and are not still trying."""
        return self._failures.keys() - self._containers.keys()

    def network_for(self, port: int) -> Network | None:
        """None if the port is on the environment's own localhost, or no service has it."""
        containers = list(self._containers.values())
        if any(port in published_ports(each.service) for each in containers):
            return None
        return next((it.network for it in containers if port in it.process.info.ports), None)

    def layers(self) -> set[str]:
        return self.storage.layers()

    def snapshot(self, recorded: dict[str, Stack]) -> dict[str, Stack]:
        """`recorded`, with all their data as it is now, copied while every service is frozen."""
        done = {name: self.is_done(name, recorded) for name in list(self._completed)}
        data = recorded | self.storage.snapshot()
        for name, is_done in done.items():
            if is_done:
                data[completion_key(name)] = ()
            else:
                data.pop(completion_key(name), None)
        return data

    def list_unstarted(self, name: str, service: Service, *, is_done: bool, log: bytes) -> None:
        """Give `ps`, `logs` and `stop` a service that has not run here, or not with that result."""
        listed = self.processes.find(name)
        if listed and (listed.is_running or not is_done or listed.info.exit_code == 0):
            return
        info = ProcessInfo(
            name=check_name(name, "a service"),
            kind="service",
            command=script_of(service.command) or "",
            status="exited" if is_done else "stopped",
            exit_code=0 if is_done else None,
            started=datetime.now(UTC),
        )
        self.processes.add(info).write(log)

    def list_completed(self, plan: Plan, parent: "Services | None" = None) -> None:
        """A fork gets their logs from its `parent`."""
        for name, service in plan.services.items():
            if name not in self._containers and self.is_done(name, plan.data()):
                log = b"[It ran earlier, and its output was not kept.]\n"
                if parent and (ran := parent.processes.find(name)) and ran.info.exit_code == 0:
                    log = b"".join(ran.read(0, lambda: True))[-_EARLIER_LOG:]
                self.list_unstarted(name, service, is_done=True, log=log)

    # Starting

    def launch(self, plan: Plan, name: str) -> ServiceContainer:
        """One that has exited starts again on what it left."""
        resources, service, log = self._resources, plan.services[name], b""
        if earlier := self._containers.get(name):
            earlier.ended.wait()
            log = earlier.log(_EARLIER_LOG)
            if earlier.may_restart and not earlier.has_completed:
                self._note(f"The service {name} {earlier.end}, and was started again.")
            self.remove(name, keep=True)
        self._asked_again.discard(name)
        self._failures.pop(name, None)
        self._completed[name] = False
        image = resources.host.images.get(plan.recipe.service_images[name])
        base = scaffold.scaffolded(self._layers, image)
        programs = Programs.of(
            service,
            image,
            find_user(service.user or image.user, self._layers.view(base)),
            resources.gateway,
            names_secrets=plan.metadata.services_name_secrets,
            wants_check=service.healthcheck is not None
            or any(each.depends_on.get(name) == "healthy" for each in plan.services.values()),
        )
        info = ProcessInfo(
            name=check_name(name, "a service"),
            kind="service",
            command=programs.text,
            status="running",
            started=datetime.now(UTC),
            ports=forwarded_ports(service),
        )
        with ExitStack() as undo:
            undo.callback(self._unmount_unused)
            sandbox = self.storage.mount_root(plan, name, image, base)
            keys = {name, *self.storage.mount_volumes(plan, name, sandbox, programs.secrets)}
            # On its own machine, a project's files belong to whoever runs its services.
            if programs.main.user.uid and any(
                it.source and not it.read_only for it in service.volumes
            ):
                sandbox.settings = replace(sandbox.settings, overrides_permissions=True)
            with sandbox.overlay.root.at("/") as root:
                root.make_folders(programs.main.cwd)
            undo.callback(self._networks.leave, name)
            network = self._networks.join(plan, name)
            process = self.processes.add(info)
            undo.callback(self.processes.remove, process)
            process.write(log)
            job = process.job = resources.launch(
                sandbox, programs.main, lambda _, output: process.write(output), network=network
            )
            undo.pop_all()
        check = programs.check
        container = self._containers[name] = ServiceContainer(
            name,
            service,
            network,
            process,
            job,
            partial(resources.launch_beside, sandbox, job, check, network) if check else None,
            image.ports,
            keys,
            shares_files=any(map(plan.source_of, service.volumes)),
            runs_once=plan.runs_once(name),
        )
        process.wait = container.ended.wait
        start_thread(self._follow, container)
        self._on_change()
        return container

    def mark_failed(self, plan: Plan, name: str, note: str) -> None:
        """One that still runs is left to it, since it may yet recover."""
        self._failures[name] = _Failure(plan.commit, note)
        self._asked_again.discard(name)
        self.list_unstarted(name, plan.services[name], is_done=False, log=f"{note}\n".encode())
        if (container := self._containers.get(name)) and container.job.exited.is_set():
            self.remove(name, keep=False)

    def ask_again(self, name: str | None) -> None:
        """For `stop`: it restarts with the next command, even if it has failed or completed.

        Without a name, those that have completed stay so.
        """
        for container in list(self._containers.values()):
            container.may_restart &= name not in (None, container.name)
        self.forget_failures()  # Also of those that were waiting for it.
        if name is not None:
            self._asked_again.add(name)
            self._completed[name] = False

    def forget_failures(self) -> bool:
        """Those that could not start are due again. Returns whether there were any."""
        failures, self._failures = self._failures, {}
        return bool(failures)

    # Ending

    def stop(self, names: Collection[str]) -> None:
        """Ask them to end, and wait for that. They stay until they are removed."""
        containers = [each for each in list(self._containers.values()) if each.name in names]
        for container in containers:
            container.may_restart = False
        stop_together([each.job for each in containers], EndedBy.STOP)
        for container in containers:
            container.ended.wait()

    def remove(self, name: str, *, keep: bool) -> None:
        """End a service at once. With `keep`, what it wrote since the last snapshot is kept."""
        if (container := self._containers.get(name)) is None:
            return
        container.job.kill(EndedBy.STOP)
        container.ended.wait()
        if keep:
            self.storage.capture(container.keys)
            self._completed[name] = self.is_done(name, {})
        del self._containers[name]
        self._networks.leave(name)
        self._unmount_unused()

    def remove_completed(self) -> None:
        for name in [name for name, each in self._containers.items() if each.has_completed]:
            self.remove(name, keep=True)

    def forget(self, name: str) -> None:
        """Drop the file system of one that could not be added."""
        self.storage.forget(name)
        self._completed.pop(name, None)

    def remove_all(self) -> None:
        """What they wrote since the last step is not kept."""
        self.generation += 1
        for name in list(self._containers):
            self.remove(name, keep=False)
        self.storage.forget()
        self._completed, self._failures, self._asked_again = {}, {}, set()
        self.release_mount()

    def release_mount(self) -> None:
        if self.holds_mount:
            self.holds_mount = False
            self._resources.roll_back()

    def _follow(self, container: ServiceContainer) -> None:
        container.job.finished.wait()
        container.process.mark_ended(container.job)
        container.ended.set()
        self._on_change()
        if container.wants_restart:
            is_stable = time.monotonic() - container.started > _STABLE_SECONDS
            pause = 0.1 if is_stable else 2 * self._pauses.get(container.name, 0.05)
            self._pauses[container.name] = pause = min(pause, _LONGEST_PAUSE)
            time.sleep(pause)
            if container.may_restart:
                self._restart(container)

    def _note(self, text: str) -> None:
        self._resources.gateway.policy.activity.note(text)

    def _unmount_unused(self) -> None:
        self.storage.unmount_all_but({key for it in self._containers.values() for key in it.keys})
