"""The file systems and volumes of one environment's services, mounted or not."""

from collections.abc import Collection, Iterator

from hutch.core.config import Volume
from hutch.core.services import start_order
from hutch.worker.environments import scaffold
from hutch.worker.environments.resources import Resources
from hutch.worker.environments.services.data import (
    VOLUME_FOLDER,
    Data,
    folder_in,
    new_volume,
    volume_key,
)
from hutch.worker.environments.services.mounts import Mounts, fill_if_empty
from hutch.worker.environments.services.networks import hosts_file
from hutch.worker.environments.services.plan import Plan
from hutch.worker.environments.services.programs import with_secrets
from hutch.worker.environments.watchdog import watchdog
from hutch.worker.images.store import Image
from hutch.worker.layers.overlay import Bind
from hutch.worker.layers.store import Stack
from hutch.worker.sandbox.runtime import ContainerSettings
from hutch.worker.sandbox.sandbox import Sandbox
from hutch.worker.system import process_tree


class Storage:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._layers = resources.host.layers
        self._mounted: dict[str, Data] = {}
        self._unmounted: dict[str, Stack] = {}
        """What was left by services that have been removed. It may be newer than the last step."""
        self._has_maps = False

    def layers(self) -> set[str]:
        return self.mounted_layers().union(*self.stacks().values())

    def mounted_layers(self) -> set[str]:
        return {it for each in list(self._mounted.values()) for it in each.sandbox.overlay.stack}

    def stacks(self) -> dict[str, Stack]:
        """As of the last capture."""
        # Those that are mounted first, since one may be unmounted at any time.
        mounted = {key: data.stack for key, data in self._mounted.copy().items()}
        return self._unmounted | mounted

    def snapshot(self) -> dict[str, Stack]:
        if self._may_have_changes():
            self.capture(self._mounted, thorough=False)
        return self.stacks()

    def go_on_from(self, key: str, stack: Stack) -> None:
        """Replace a key's layers with others that have the same contents."""
        if key in self._mounted:
            self._mounted[key].go_on_from(stack)
        if key in self._unmounted:
            self._unmounted[key] = stack

    def forget(self, key: str | None = None) -> None:
        """Go back to what the last step has, for one key or for all that are not mounted."""
        self._unmounted = {
            it: stack for it, stack in self._unmounted.items() if key not in (None, it)
        }

    def _may_have_changes(self) -> bool:
        """A quick look, for which nothing is frozen. A write to a memory map raises no event."""
        sandboxes = [data.sandbox for data in self._mounted.values()]
        pids = process_tree.tree({pid for each in sandboxes for pid in each.roots})
        in_memory = ("/dev/", "/SYSV", "/memfd:")
        had_maps = self._has_maps
        self._has_maps = any(not it.startswith(in_memory) for it in process_tree.mapped_files(pids))
        return had_maps or self._has_maps or any(each.may_have_changes() for each in sandboxes)

    def capture(self, keys: Collection[str], *, thorough: bool = True) -> None:
        mounted = [self._mounted[key] for key in keys]
        # A database may have its log in one volume and its tables in another.
        with process_tree.frozen({pid for each in mounted for pid in each.sandbox.roots}):
            for data in mounted:
                data.capture(thorough=thorough)

    def _kept(self, plan: Plan, key: str) -> Stack | None:
        return self._unmounted.get(key) or plan.data().get(key)

    def mount_root(self, plan: Plan, name: str, image: Image, base: Stack) -> Sandbox:
        resources, service, objects = self._resources, plan.services[name], plan.metadata.objects
        has_repository = objects and any(each.source in (".", ".git") for each in service.volumes)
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

    def mount_volumes(
        self, plan: Plan, name: str, sandbox: Sandbox, secrets: dict[str, str]
    ) -> Iterator[str]:
        """Yields the keys of those that services keep."""
        mounts = Mounts(sandbox, plan.metadata, self._resources.gateway.policy.activity.note)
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

    def unmount_all_but(self, used: set[str]) -> None:
        """What they have had written since the last capture is dropped."""
        # Each service before its volumes.
        for key in sorted(self._mounted.keys() - used, key=lambda key: ":" in key):
            data = self._mounted[key]
            self._unmounted[key] = data.stack
            del self._mounted[key]
            data.close()
