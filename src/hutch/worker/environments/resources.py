"""What an environment holds while it is in use: its mount, gateway, network and cgroup."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from hutch.core.config import Config
from hutch.core.streams import Stream
from hutch.errors import FileNotFound, Unavailable
from hutch.util.threads import start_thread, try_locks
from hutch.wire.messages.commands import Command, WindowSize
from hutch.worker.docker.daemon import Confinement
from hutch.worker.docker.engine import Engine, check_config
from hutch.worker.environments import programs, quota, scaffold, users
from hutch.worker.environments.disks import WritableMount, writable_mounts
from hutch.worker.environments.journal import Metadata, Snapshot
from hutch.worker.environments.read_only import protecting_binds
from hutch.worker.environments.watchdog import watchdog
from hutch.worker.gateway.environment_gateway import EnvironmentGateway
from hutch.worker.gateway.network import Network
from hutch.worker.images.store import ImageStore
from hutch.worker.layers.overlay import Bind
from hutch.worker.layers.root import Root
from hutch.worker.layers.store import LayerStore, Stack
from hutch.worker.sandbox.container import Container
from hutch.worker.sandbox.job import Job, Sink
from hutch.worker.sandbox.runtime import Program, Runtime, User
from hutch.worker.sandbox.sandbox import Sandbox
from hutch.worker.system.cgroups import Cgroup
from hutch.worker.system.parent import ParentProcess

_IDLE_SECONDS = 120


@dataclass(frozen=True)
class Host:
    """What it takes to start a container on this worker. All environments share it."""

    layers: LayerStore
    images: ImageStore
    runtime: Callable[[], Runtime]
    parent_process: ParentProcess | None


class Resources:
    """Each resource is opened when it is first needed, and again after `close`.

    The transaction decides when the environment is mounted. It makes the calls that use `sandbox`
    one at a time.
    """

    def __init__(
        self,
        host: Host,
        folder: Path,
        config: Config,
        open_gateway: Callable[[], EnvironmentGateway],
    ) -> None:
        self.host = host
        self.tools = folder / "tools"
        """The folder that is mounted at `scaffold.TOOLS`."""
        self.sandbox: Sandbox | None = None
        """The environment's file system, while it is mounted for steps."""
        self.docker = Engine(host.layers, self._confinement)
        self.disk_use = quota.DiskUse()
        self._config = config
        self._open_gateway = open_gateway
        self._gateway: EnvironmentGateway | None = None
        self._gateway_lock = threading.Lock()
        self._base_depth = 0
        self._references = 0
        """Steps that are using the sandbox, or have yet to record what they did in it."""
        self._spare: Sandbox | None = None
        """Kept from the last step or mounted ahead of the next, usually with an idle container."""
        self._lock = threading.RLock()
        """Separate from the environment's locks, so that no file step waits for `prewarm`."""
        self._network: Network | None = None
        self._cgroup: Cgroup | None = None
        self._writable: list[WritableMount] | None = None
        self._user: tuple[int, User] | None = None
        self._last_used = time.monotonic()

    @property
    def gateway(self) -> EnvironmentGateway:
        if self._gateway:
            return self._gateway
        with self._gateway_lock:
            self._gateway = self._gateway or self._open_gateway()
            return self._gateway

    @property
    def network(self) -> Network:
        self._last_used = time.monotonic()
        with self._lock:
            if self._network is None and self._config.docker:
                owner = self.cgroup.user_namespace
                self._network = self.gateway.new_network(for_engine=True, owner=owner)
            self._network = self._network or self.gateway.new_network()
            return self._network

    @property
    def cgroup(self) -> Cgroup:
        with self._lock:
            self._cgroup = self._cgroup or Cgroup(self._config.limits)
            return self._cgroup

    @property
    def writable_mounts(self) -> list[WritableMount]:
        if (found := self._writable) is None:
            found = self._writable = writable_mounts(self._config.mounts)
        return found

    def user(self, metadata: Metadata, snapshot: Snapshot) -> User:
        """The user that commands run as."""
        known = self._user
        if known is None or known[0] != snapshot.recipe:
            recipe = metadata.recipes[snapshot.recipe]
            name = self._config.user or self.host.images.get(recipe.image).user
            view = self.host.layers.view(snapshot.layers[: recipe.base_depth])
            known = self._user = snapshot.recipe, users.find_user(name, view)
        return known[1]

    # The mount that steps use

    def open_sandbox(self, metadata: Metadata, snapshot: Snapshot, room: int | None) -> Sandbox:
        with self._lock:
            self.sandbox, self._spare = self._spare_for(metadata, snapshot, room), None
            self._base_depth = metadata.recipes[snapshot.recipe].base_depth
            self.sandbox.own_layers = snapshot.layers[self._base_depth :]
            self.sandbox.counted_layers = self.sandbox.own_layers
            return self.sandbox

    @property
    def is_in_use(self) -> bool:
        """Whether a process that was not killed keeps the sandbox open, with all that it holds."""
        return bool(self.sandbox and any(not job.ended_by for job in self.sandbox.jobs))

    def acquire(self) -> None:
        """Keep the sandbox open until a matching `release` or `roll_back`."""
        self._references += 1

    def release(self, *, may_keep: bool = False, of_logins: bool = False) -> Path | None:
        """Returns a draft with the changes that no step has recorded yet. Call `settle` next.

        `may_keep` says that another command is likely to follow.
        """
        self._references -= 1
        if self._references or self.sandbox is None:
            return self.capture(of_logins=of_logins)
        # With these, a step's layer can differ from what its command wrote.
        files, limits = self._config.files, self._config.limits
        if may_keep and not (files.read_only or limits.disk) and self.sandbox.is_worth_keeping():
            return self.capture(thorough=True)
        sandbox, self.sandbox = self.sandbox, None
        return sandbox.close()

    def settle(self, stack: Stack | None) -> None:
        """If `release` kept the sandbox, make it the spare for the `stack` that was recorded."""
        if self.sandbox and stack:
            self.sandbox.own_layers = stack[self._base_depth :]
        if self._references or self.sandbox is None:
            return
        with self._lock:
            self.sandbox.stack = stack or ()
            self._spare, self.sandbox = self.sandbox, None
            if not stack:
                self.drop_spare()

    def roll_back(self) -> None:
        """Release the sandbox for a step that failed. Its changes stay if others still use it."""
        self._references -= 1
        if self.sandbox and not self._references:
            sandbox, self.sandbox = self.sandbox, None
            sandbox.abandon()

    def capture(self, *, thorough: bool = False, of_logins: bool = False) -> Path | None:
        return (
            self.sandbox.capture(thorough=thorough, of_logins=of_logins) if self.sandbox else None
        )

    def undo_capture(self) -> None:
        if self.sandbox:
            self.sandbox.undo_capture()

    def mounted_layers(self) -> set[str]:
        """A mount that was kept stands on the stack of an earlier step."""
        # In this order and the sandbox again, since one becomes the other at any time.
        mounts = filter(None, (self.sandbox, self._spare, self.sandbox))
        return {*(layer for each in mounts for layer in each.overlay.stack), *self.docker.layers}

    def mounted_root(self, stack: Stack) -> Root | None:
        """The workspace, if the sandbox is open or the spare has this stack mounted."""
        with try_locks(self._lock) as is_free:
            spare = self._spare if is_free else None
            is_current = spare and spare.stack == stack and not spare.overlay.has_stale_binds()
            sandbox = self.sandbox or (spare if is_current else None)
            return sandbox.overlay.root.at(self._config.workdir) if sandbox else None

    # The spare

    def prewarm(
        self, metadata: Metadata, snapshot: Snapshot, is_wanted: Callable[[], bool]
    ) -> None:
        """Mount a snapshot, and start the container that the next command would wait for."""
        with self._lock:
            if self.sandbox or not is_wanted():
                return
            recipe, user = metadata.recipes[snapshot.recipe], self.user(metadata, snapshot)
            spare = self._spare_for(metadata, snapshot, None)
            like = self.program(Command(argv=["sh"], text=""), recipe.image, user, recipe.variables)
            self.container(spare, like)

    def drop_spare(self) -> None:
        with self._lock:
            spare, self._spare = self._spare, None
            if spare:
                spare.abandon()

    def _spare_for(self, metadata: Metadata, snapshot: Snapshot, room: int | None) -> Sandbox:
        spare = self._spare
        if spare is None or spare.stack != snapshot.layers or spare.overlay.has_stale_binds():
            self.drop_spare()
            image = metadata.recipes[snapshot.recipe].image
            binds = self.binds(metadata, image)
            spare = self._spare = self.own_sandbox(image, snapshot.layers, binds, room)
        self._last_used = time.monotonic()
        return spare

    # Containers, for steps, builds and services

    def own_sandbox(self, image: str, stack: Stack, binds: list[Bind], room: int | None) -> Sandbox:
        """One for the environment's own commands, to which `docker` and `nested` apply."""
        if not self._config.docker:
            return self.new_sandbox(stack, binds, room, is_nested=self._config.nested)
        check_config(self._config)

        def make(below: Stack, socket: Bind) -> Sandbox:
            return self.new_sandbox(stack, [*binds, socket], room, below=below, is_nested=True)

        is_host = self.host.images.get(image).is_host
        return self.docker.mount(self.gateway, make, lends_programs=not is_host)

    def new_sandbox(
        self,
        stack: Stack,
        binds: list[Bind],
        room: int | None = None,
        *,
        below: Stack = (),
        is_nested: bool = False,
    ) -> Sandbox:
        """`room` is how many bytes its commands may write."""
        self._writable = None  # The user may have mounted other disks there since.
        layers, note = self.host.layers, self.gateway.policy.activity.note
        sandbox = Sandbox(layers, stack, binds, note, room, below=below, is_nested=is_nested)
        if room is not None:
            self.disk_use.add(sandbox, room)
            start_thread(quota.enforce, sandbox, room, self.disk_use)
        return sandbox

    def binds(self, metadata: Metadata, image: str, *, protected: bool = True) -> list[Bind]:
        host, config = self.host, self._config
        return [
            *protecting_binds(metadata.protected if protected else (), config.workdir),
            *scaffold.image_binds(host.images.get(image)),
            *(scaffold.mount_bind(mount, host.parent_process) for mount in config.mounts),
            *([Bind(scaffold.OBJECTS, metadata.objects)] if metadata.objects else []),
            Bind(scaffold.GATEWAY, self.gateway.files),
            Bind(scaffold.TOOLS, self.tools),
            *scaffold.init_binds(host.runtime()),
        ]

    def program(
        self,
        command: Command,
        image_id: str,
        user: User,
        variables: Mapping[str, str],
        *,
        finder: programs.Finder | None = None,
        terminal: WindowSize | None = None,
        has_input: bool = False,
        is_login: bool = False,
    ) -> Program:
        """A command with a `script` needs a `finder` to look for its shell."""
        image, given = self.host.images.get(image_id), self.gateway.variables()
        variables = programs.variables_for(
            image, user, given, variables, interactive=bool(terminal) or is_login
        )
        if command.script is not None and not command.argv:
            assert finder, "a script's shell depends on the files"
            shell = finder.shell(self._config.shell, variables)
            command = replace(command, argv=[shell, "-c", command.script])
        if terminal and not command.argv:
            argv = [self._config.shell] if self._config.shell else programs.BEST_SHELL
        else:
            argv = programs.argv_for(command, image)
        return Program(
            argv,
            variables | command.variables,
            programs.folder_for(command, self._config.start_folder),
            user,
            terminal,
            has_input,
            programs.rlimits_for(self._config.limits),
        )

    def container(self, sandbox: Sandbox, like: Program) -> Container | None:
        """The container that the environment's commands share. None in an image with no shell."""
        namespace = self.network.namespace
        return sandbox.container(self.host.runtime(), like, namespace, self.cgroup)

    def launch_shared(
        self, sandbox: Sandbox, program: Program, sink: Sink, *, is_brief: bool
    ) -> Job:
        """Start a step's command, where what it leaves behind lives on."""
        container = self.container(sandbox, program)
        if container is None:
            return self.launch(sandbox, program, sink)
        program = self._checked(sandbox, program)
        watchdog.follow(sandbox, self.cgroup, self.writable_mounts)
        return container.run(program, self._scrubbed(sink), is_brief=is_brief)

    def launch_login(self, sandbox: Sandbox, program: Program, sink: Sink, unmasked: Sink) -> Job:
        """`unmasked` is given the output too, exactly as it was written."""
        namespace, scrubbed = self.network.namespace, self._scrubbed(sink)
        container = sandbox.login_container(self.host.runtime(), program, namespace, self.cgroup)
        if container is None:
            raise Unavailable(
                "the image has no /bin/sh, so a login cannot run commands",
                hint="Use `hutch exec`. SFTP and forwarded ports need no shell.",
            )
        program = self._checked(sandbox, program)
        watchdog.follow(sandbox, self.cgroup, self.writable_mounts)
        return container.run(
            program, lambda *piece: (scrubbed(*piece), unmasked(*piece)), is_brief=False
        )

    def launch(
        self, sandbox: Sandbox, program: Program, sink: Sink, *, network: Network | None = None
    ) -> Job:
        """Start a program in a container of its own."""
        watchdog.follow(sandbox, self.cgroup, self.writable_mounts)
        return sandbox.run_alone(
            self.host.runtime(),
            self._checked(sandbox, program),
            (network or self.network).namespace,
            self.cgroup,
            self._scrubbed(sink),
        )

    def _confinement(self, sink: Sink) -> Confinement:
        config, rlimits = self._config, programs.rlimits_for(self._config.limits)
        parts = self.host.runtime(), self.gateway, self.network, self.cgroup
        return Confinement(config, *parts, rlimits, self._scrubbed(sink))

    def launch_beside(
        self, sandbox: Sandbox, first: Job, program: Program, network: Network, sink: Sink
    ) -> Job:
        """Start a program in the container that `launch` made for the `first` job."""
        runtime, sink = self.host.runtime(), self._scrubbed(sink)
        return sandbox.run_beside(runtime, first, program, network.namespace, self.cgroup, sink)

    def _checked(self, sandbox: Sandbox, program: Program) -> Program:
        if not programs.may_be_folder(sandbox.overlay.root, program.cwd):
            if program.cwd != self._config.start_folder:
                raise FileNotFound(f"there is no folder {program.cwd} in the environment")
            with sandbox.overlay.root.at("/", program.user.ids) as root:
                root.make_folders(program.cwd)
        return programs.or_complaint(program, sandbox.overlay.root)

    def _scrubbed(self, sink: Sink) -> Sink:
        scrubber = self.gateway.policy.scrubber
        scrubbers = {stream: scrubber.stream() for stream in (Stream.DATA, Stream.STDERR)}

        def scrub(stream: Stream, data: bytes) -> None:
            if clean := scrubbers[stream].feed(data) if data else scrubbers[stream].flush():
                sink(stream, clean)

        return scrub

    # Closing

    def close_if_idle(self) -> None:
        if self.sandbox is None and time.monotonic() - self._last_used > _IDLE_SECONDS:
            self.close()

    def close(self) -> None:
        """Close all but the gateway, which holds the secrets."""
        with self._lock:
            self.drop_spare()
            sandbox, network, cgroup = self.sandbox, self._network, self._cgroup
            self.sandbox = self._network = self._cgroup = None
        if sandbox:
            sandbox.abandon()
        self.docker.close()
        if network:
            network.close()
        if cgroup:
            cgroup.close()

    def reconfigure(self, config: Config) -> None:
        """Everything is opened anew with this config. No command may be running."""
        with self._lock:
            self._config, self._writable = config, None
        self.close()  # A spare may have been started ahead with the old bounds.

    def close_gateway(self) -> None:
        if self._gateway:
            self._gateway.close()
