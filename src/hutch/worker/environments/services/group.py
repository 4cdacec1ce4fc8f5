"""The services of one environment, with their data and their networks."""

import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial

from hutch.core.config import Volume
from hutch.core.environments import ProcessInfo
from hutch.core.names import check_name
from hutch.core.records import EndedBy
from hutch.core.services import forwarded_ports, published_ports, start_order
from hutch.util.threads import start_thread
from hutch.worker.environments import scaffold
from hutch.worker.environments.background import ProcessTable
from hutch.worker.environments.resources import Resources
from hutch.worker.environments.services.container import ServiceContainer
from hutch.worker.environments.services.data import (
    VOLUME_FOLDER,
    Data,
    completion_key,
    folder_in,
    new_volume,
    volume_key,
)
from hutch.worker.environments.services.mounts import Mounts, fill_if_empty
from hutch.worker.environments.services.networks import Networks, hosts_file
from hutch.worker.environments.services.plan import Plan
from hutch.worker.environments.services.programs import Programs, with_secrets
from hutch.worker.environments.users import find_user
from hutch.worker.environments.watchdog import watchdog
from hutch.worker.gateway.network import Network
from hutch.worker.images.store import Image
from hutch.worker.layers.overlay import Bind
from hutch.worker.layers.store import Stack
from hutch.worker.sandbox.job import stop_together
from hutch.worker.sandbox.runtime import ContainerSettings
from hutch.worker.sandbox.sandbox import Sandbox
from hutch.worker.system import process_tree

_EARLIER_LOG = 64 << 10
_STABLE_SECONDS, _LONGEST_PAUSE = 10, 30
"""After a shorter run, the pause before a restart doubles."""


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
        self._mounted: dict[str, Data] = {}
        self._unmounted: dict[str, Stack] = {}
        """What was left by those that have been removed, which may be newer than the last step."""
        self._failed_at: dict[str, str] = {}
        """The commit with which each could not start. It is not tried again with that one."""
        self._asked_again: set[str] = set()
        self._pauses: dict[str, float] = {}

    # What there is

    @property
    def is_empty(self) -> bool:
        return not self._containers

    def sharing_files(self) -> list[str]:
        """Those that have a part of the environment's own file system mounted."""
        return [each.name for each in list(self._containers.values()) if each.shares_files]

    def is_present(self, container: ServiceContainer) -> bool:
        return self._containers.get(container.name) is container

    def due(self, plan: Plan) -> list[str]:
        """Those that a command should start first."""
        due = []
        for name in plan.services:
            container, key = self._containers.get(name), completion_key(name)
            if container and (container.has_completed or not container.job.exited.is_set()):
                is_due = container.has_completed and name in self._asked_again
            elif name in self._asked_again:
                is_due = True
            else:
                is_done = key in self._unmounted or key in plan.data()
                is_due = not is_done and self._failed_at.get(name) != plan.commit
            due += [name] * is_due
        return due

    def network_for(self, port: int) -> Network | None:
        """None if the port is on the environment's own localhost, or no service has it."""
        containers = list(self._containers.values())
        if any(port in published_ports(each.service) for each in containers):
            return None
        return next((it.network for it in containers if port in it.process.info.ports), None)

    def layers(self) -> set[str]:
        mounted = [each.stack + each.sandbox.overlay.stack for each in list(self._mounted.values())]
        return set[str]().union(*mounted, *list(self._unmounted.values()))

    def snapshot(self) -> dict[str, Stack]:
        """All their data as it is now, copied while every service is frozen."""
        self._capture(self._mounted)
        done = (name for name, each in self._containers.items() if each.has_completed)
        stacks = {key: data.stack for key, data in self._mounted.items()}
        return self._unmounted | stacks | {completion_key(name): () for name in done}

    # Starting

    def launch(self, plan: Plan, name: str) -> ServiceContainer:
        """One that has exited starts again on what it left."""
        resources, service, log = self._resources, plan.services[name], b""
        if earlier := self._containers.get(name):
            earlier.ended.wait()
            log = earlier.log(_EARLIER_LOG)
            if earlier.may_restart and not earlier.has_completed:
                self._note(
                    f"The service {name} exited with status {earlier.job.exit_code}, "
                    "and was started again."
                )
            self.remove(name, keep=True)
        self._asked_again.discard(name)
        self._failed_at.pop(name, None)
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
            sandbox = self._mount_root(plan, name, image, base)
            keys = {name, *self._mount_volumes(plan, name, sandbox, programs.secrets)}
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

    def mark_ready(self, container: ServiceContainer) -> None:
        container.may_restart = True

    def mark_failed(self, name: str, commit: str) -> None:
        """One that still runs is left to it, since it may yet recover."""
        self._failed_at[name] = commit
        if (container := self._containers.get(name)) and container.job.exited.is_set():
            self.remove(name, keep=False)

    def ask_again(self, name: str | None) -> None:
        """For `stop`: it restarts with the next command, even if it has failed or completed.

        Without a name, those that have completed stay so.
        """
        for container in list(self._containers.values()):
            container.may_restart &= name not in (None, container.name)
        if name is None:
            self._failed_at = {}
        else:
            self._asked_again.add(name)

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
            self._capture(container.keys)
            if container.has_completed:
                self._unmounted[completion_key(name)] = ()
        del self._containers[name]
        self._networks.leave(name)
        self._unmount_unused()

    def remove_completed(self) -> None:
        for name in [name for name, each in self._containers.items() if each.has_completed]:
            self.remove(name, keep=True)

    def forget(self, name: str) -> None:
        """Drop the file system of one that could not be added."""
        self._unmounted.pop(name, None)

    def remove_all(self) -> None:
        """What they wrote since the last step is not kept."""
        self.generation += 1
        for name in list(self._containers):
            self.remove(name, keep=False)
        self._unmounted, self._failed_at, self._asked_again = {}, {}, set()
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

    # Data

    def _capture(self, keys: Collection[str]) -> None:
        mounted = [self._mounted[key] for key in keys]
        # A database may have its log in one volume and its tables in another.
        with process_tree.frozen({pid for each in mounted for pid in each.sandbox.roots}):
            for data in mounted:
                data.capture()

    def _kept(self, plan: Plan, key: str) -> Stack | None:
        return self._unmounted.get(key) or plan.data().get(key)

    def _mount_root(self, plan: Plan, name: str, image: Image, base: Stack) -> Sandbox:
        resources, service, objects = self._resources, plan.services[name], plan.metadata.objects
        has_repository = objects and any(each.source == "." for each in service.volumes)
        binds = [
            *scaffold.image_binds(image),
            *([Bind(scaffold.OBJECTS, objects)] if has_repository else []),
            Bind(scaffold.GATEWAY, resources.gateway.files),
            *scaffold.init_binds(resources.host.runtime()),
        ]
        sandbox = resources.new_sandbox(self._kept(plan, name) or base, binds, plan.room())
        self._mounted[name] = Data(self._layers, sandbox, len(base))
        hostname = (service.hostname or sandbox.settings.hostname)[:64]
        sandbox.settings = ContainerSettings(hostname, self._in_memory(plan, service.shm_size))
        return sandbox

    def _mount_volumes(
        self, plan: Plan, name: str, sandbox: Sandbox, secrets: dict[str, str]
    ) -> Iterator[str]:
        """Yields the keys of those that services keep."""
        mounts = Mounts(sandbox, plan.metadata, self._note)
        mounts.add_text("/etc/hosts", hosts_file(plan, name), 0o644, writable=True)
        mounts.add_text("/etc/hostname", f"{sandbox.settings.hostname}\n", 0o644, writable=True)
        for volume in sorted(plan.services[name].volumes, key=lambda each: each.to.count("/")):
            if volume.text is not None:
                mode = 0o444 if volume.mode is None else volume.mode
                mounts.add_text(volume.to, with_secrets(volume.text, secrets), mode)
            elif volume.tmpfs:
                mounts.add_tmpfs(volume, self._in_memory(plan, volume.size))
            elif source := plan.source_of(volume):
                assert plan.mount, "the environment has no file system yet"
                environment = plan.mount()
                watchdog.follow(
                    environment, self._resources.cgroup, self._resources.writable_mounts
                )
                if volume.name and volume.copy:
                    view = self._layers.view(self._image(plan, name).layers)
                    if folder := folder_in(view, volume.to):
                        fill_if_empty(environment, source, view, folder)
                mounts.add_from_environment(volume, environment, source)
            else:
                yield (key := volume_key(name, volume))
                mounts.add_shared(volume, self._volume(plan, key), VOLUME_FOLDER)

    def _volume(self, plan: Plan, key: str) -> Sandbox:
        if key not in self._mounted:
            stack = self._kept(plan, key) or new_volume(self._layers, self._places(plan, key))
            sandbox = self._resources.new_sandbox(stack, [], plan.room())
            self._mounted[key] = Data(self._layers, sandbox, 1)
            watchdog.follow(sandbox, self._resources.cgroup, ())
        return self._mounted[key].sandbox

    def _places(self, plan: Plan, key: str) -> Iterator[tuple[Image, str]]:
        """Where the images of the services have what a new volume can be filled with."""
        for name in start_order(plan.services):
            volumes: tuple[Volume, ...] = plan.services[name].volumes
            for volume in volumes:
                if volume.copy and volume_key(name, volume) == key:
                    yield self._image(plan, name), volume.to

    def _image(self, plan: Plan, name: str) -> Image:
        return self._resources.host.images.get(plan.recipe.service_images[name])

    def _in_memory(self, plan: Plan, size: int | None) -> int:
        """Without a cgroup, nothing else would hold files in memory to the limit."""
        return min(size or ContainerSettings.shm_bytes, self._resources.cgroup.size.memory)

    def _unmount_unused(self) -> None:
        used = set[str]().union(*(each.keys for each in self._containers.values()))
        # Each service before its volumes.
        for key in sorted(self._mounted.keys() - used, key=lambda key: ":" in key):
            data = self._mounted[key]
            self._unmounted[key] = data.stack
            del self._mounted[key]
            data.close()
