"""What an environment holds of the kernel while it is in use: mount, network and cgroup."""

import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from hutch.errors import NotFound
from hutch.util.threads import if_free
from hutch.wire.messages.base import Stream
from hutch.wire.messages.commands import Command, WindowSize
from hutch.worker.environments import programs, quota, scaffold
from hutch.worker.environments.journal import State
from hutch.worker.environments.read_only import protecting_binds
from hutch.worker.gateway.network import Network
from hutch.worker.layers.overlay import Bind, Overlay
from hutch.worker.layers.root import Root
from hutch.worker.layers.store import Stack
from hutch.worker.sandbox.job import Job, Sink
from hutch.worker.sandbox.sandbox import Sandbox
from hutch.worker.sandbox.spec import Program, User
from hutch.worker.system.cgroups import Cgroup

if TYPE_CHECKING:
    from hutch.worker.environments.environment import Environment

_KEPT_SECONDS = 120


class Resources:
    """Callers hold the environment's lock, but for `make_ready` and `drop_spare`."""

    def __init__(self, env: "Environment") -> None:
        self._env = env
        self._worker = env.worker
        self.machine: Sandbox | None = None
        self.holders = 0
        """Steps that are using the machine, or have yet to record what they did on it."""
        self._spare: Sandbox | None = None
        self._readying = threading.RLock()
        """A lock of its own, so that no file step waits for the spare's container to start."""
        self._network: Network | None = None
        self._cgroup: Cgroup | None = None
        self._user: tuple[int, User] | None = None
        self._used = time.monotonic()

    @property
    def network(self) -> Network:
        self._used = time.monotonic()
        with self._readying:
            self._network = self._network or self._env.guard.network()
            return self._network

    @property
    def cgroup(self) -> Cgroup:
        with self._readying:
            self._cgroup = self._cgroup or Cgroup(self._env.config.limits, self._worker.id)
            return self._cgroup

    @property
    def user(self) -> User:
        env, state, known = self._env, self._env.state, self._user
        if known is None or known[0] != state.recipe:
            recipe = env.facts.recipes[state.recipe]
            name = env.config.user or self._worker.images.get(recipe.image).user
            view = self._worker.layers.view(state.layers[: recipe.floor])
            known = self._user = state.recipe, programs.find_user(name, view)
        return known[1]

    def hold(self) -> Sandbox:
        """Mount the environment, unless it is mounted. Each hold ends with one `release`."""
        if self.machine is None:
            quota.reclaim(self._env)
            with self._readying:
                self.machine, self._spare = self._spare_for(self._env.state), None
        self.holders += 1
        return self.machine

    def make_ready(self) -> None:
        """Do ahead of time what the next command would have to wait for."""
        env = self._env
        if env.facts.temporary or env.facts.untrusted or env.config.limits.disk:
            return
        with self._readying:
            is_in_use = self.machine or env.running is not None
            if is_in_use or env.is_deleted or self._worker.stopping.is_set():
                return
            state = env.state
            recipe = env.facts.recipes[state.recipe]
            spare = self._spare_for(state)
            command = Command(argv=["sh"], text="")
            like = self.program(command, recipe.image, self.user, recipe.variables)
            spare.stand_by(self._worker.runtime, like, self.network.namespace, self.cgroup.doors)

    def drop_spare(self) -> None:
        with self._readying:
            spare, self._spare = self._spare, None
            if spare:
                spare.abandon()

    def _spare_for(self, state: State) -> Sandbox:
        if self._spare is None or self._spare.overlay.stack != state.layers:
            self.drop_spare()
            image = self._env.facts.recipes[state.recipe].image
            self._spare = self.mount(state.layers, self.binds(image))
        self._used = time.monotonic()
        return self._spare

    def release(self) -> Path | None:
        """A draft with the changes that no step has recorded yet."""
        self.holders -= 1
        if self.holders or self.machine is None:
            return self.capture()
        machine, self.machine = self.machine, None
        return machine.close()

    def withdraw(self) -> None:
        """End a hold whose step did not happen."""
        self.holders -= 1
        if self.machine and not self.holders:
            machine, self.machine = self.machine, None
            machine.abandon()

    def forget_capture(self) -> None:
        if self.machine:
            self.machine.forget_capture()

    def capture(self, *, thorough: bool = False) -> Path | None:
        return self.machine.capture(thorough=thorough) if self.machine else None

    def mount(self, stack: Stack, binds: list[Bind]) -> Sandbox:
        machine = Sandbox(self._worker.layers, stack, binds)
        if (room := quota.room_left(self._env)) is not None:
            quota.watch_disk(machine, room)
        return machine

    def binds(self, image: str, *, protected: bool = True) -> list[Bind]:
        env, worker = self._env, self._worker
        return [
            *protecting_binds(env.facts.protected if protected else (), env.config.workdir),
            *scaffold.image_binds(worker.images.get(image)),
            *(scaffold.mount_bind(mount, worker.keeper) for mount in env.config.mounts),
            *([Bind(scaffold.OBJECTS, env.facts.objects)] if env.facts.objects else []),
            Bind(scaffold.GATEWAY, env.guard.files),
            Bind(scaffold.TOOLS, env.tools),
            *scaffold.init_binds(worker.runtime),
        ]

    def read(self, step: int | None) -> tuple[Root, Callable[[], None]]:
        """The files as they are now or were after a step, and what to call when done."""
        env = self._env
        with if_free(self._readying) as is_free:
            spare = self._spare if is_free else None
            is_current = spare and spare.overlay.stack == env.state.layers
            if step is None and (machine := self.machine or (spare if is_current else None)):
                return machine.overlay.root.at(env.config.workdir), lambda: None
        state = env.state_at(step)
        image = env.facts.recipes[state.recipe].image
        overlay = Overlay(self._worker.layers, state.layers, self.binds(image, protected=False))
        return overlay.root.at(env.config.workdir), overlay.close

    def program(
        self,
        command: Command,
        image_id: str,
        user: User,
        variables: Mapping[str, str],
        *,
        terminal: WindowSize | None = None,
        has_input: bool = False,
    ) -> Program:
        image, config = self._worker.images.get(image_id), self._env.config
        given = self._env.guard.variables()
        use_shell = terminal and not command.argv
        return Program(
            programs.BEST_SHELL if use_shell else programs.argv_for(command, image),
            programs.variables_for(image, user, given, variables, attended=bool(terminal))
            | command.variables,
            programs.folder_for(command, config.workdir),
            user,
            terminal,
            has_input,
            programs.rlimits_for(config.limits),
        )

    def launch(
        self,
        machine: Sandbox,
        program: Program,
        sink: Sink,
        *,
        together: bool = False,
        network: Network | None = None,
    ) -> Job:
        if not machine.overlay.root.is_folder(program.cwd):
            if program.cwd != self._env.config.workdir:
                raise NotFound(f"there is no folder {program.cwd} in the environment")
            with machine.overlay.root.at("/", program.user.ids) as root:
                root.make_folders(program.cwd)
        run = machine.run_together if together else machine.run_alone
        namespace = (network or self.network).namespace
        return run(
            self._worker.runtime, program, namespace, self.cgroup.doors, self._scrubbed(sink)
        )

    def rest(self) -> None:
        if self.machine is None and time.monotonic() - self._used > _KEPT_SECONDS:
            self.close()

    def close(self) -> None:
        with self._readying:
            self.drop_spare()
            machine, network, cgroup = self.machine, self._network, self._cgroup
            self.machine = self._network = self._cgroup = None
        if machine:
            machine.abandon()
        if network:
            network.close()
        if cgroup:
            cgroup.close()

    def _scrubbed(self, sink: Sink) -> Sink:
        scrubbers = {stream: self._env.guard.scrubber() for stream in (Stream.DATA, Stream.STDERR)}

        def scrub(stream: Stream, data: bytes) -> None:
            if clean := scrubbers[stream].feed(data) if data else scrubbers[stream].flush():
                sink(stream, clean)

        return scrub
