"""One environment on the worker. Its steps are made in `transaction`."""

import threading
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any, Protocol

from msgspec.structs import replace

from hutch.core.config import Config
from hutch.core.devcontainer import StartCommand
from hutch.core.records import Caller, StepKind
from hutch.errors import Error, NotFound, Paused
from hutch.wire.channel import Channel
from hutch.worker.environments.background import ProcessTable
from hutch.worker.environments.call_log import CallLog
from hutch.worker.environments.env_probe import Probed
from hutch.worker.environments.journal import Journal, Metadata, Recipe, State
from hutch.worker.environments.pending_step import PendingStep
from hutch.worker.environments.quota import DiskQuota
from hutch.worker.environments.recording import StepWriter
from hutch.worker.environments.resources import Resources
from hutch.worker.environments.services import Services
from hutch.worker.environments.written_secrets import values_at
from hutch.worker.gateway.environment_gateway import EnvironmentGateway
from hutch.worker.gateway.network import Network
from hutch.worker.git.history import History
from hutch.worker.images.store import Image
from hutch.worker.layers.store import LayerStore
from hutch.worker.layers.view import View
from hutch.worker.policy.environment_policy import EnvironmentPolicy
from hutch.worker.sandbox.job import Job
from hutch.worker.system.waiting import QueueLock


class Listener(Protocol):
    """What an environment reports to the registry that holds it."""

    def environment_changed(self, env: "Environment") -> None:
        """Its summary may have changed."""

    def step_recorded(self, env: "Environment", kind: StepKind) -> None:
        """Called on the step's path, so it must return at once."""

    def collect(self, layers: set[str]) -> None:
        """It may no longer need these layers."""


@dataclass(frozen=True)
class Components:
    """The parts of an environment that exist before its first step, and that building it uses."""

    folder: Path
    journal: Journal
    history: History
    quota: DiskQuota
    resources: Resources
    services: Services
    writer: StepWriter
    listener: Listener


@dataclass(frozen=True)
class DiskLook:
    """How things stood when it was found that thinning would make no room in `limits.disk`."""

    room: int
    mounted: set[str]


@dataclass
class LiveState:
    """What is going on in an environment now. None of it is stored."""

    jobs: dict[Job, PendingStep] = field(default_factory=dict)
    """The commands that run on its own file system, oldest first, each with its step."""
    readers: set[Channel] = field(default_factory=set)
    """The calls that receive those commands' output."""
    checks: dict[Channel, bool] = field(default_factory=dict)
    """The calls that run its checks, and whether a person made each."""
    commands: set[PendingStep] = field(default_factory=set)
    """The steps of commands that a caller waits for, shared or not, until they are closed."""
    foreground: str | None = None
    """The command or file operation that other steps are waiting behind."""
    exclusive: str | None = None
    """The command of the exclusive step that has its turn, whatever it is doing."""
    agents: dict[Channel, bool] = field(default_factory=dict)
    """The agents that are connected, and whether each says that it is busy."""
    logged_in: Caller = field(default_factory=Caller)
    """The person who last used a login."""
    last_agent_step: float = -float("inf")
    last_disk_look: DiskLook | None = None
    due_at_start: list[StartCommand] | None = None
    """The dev container's start commands that have yet to run. None is all of them."""
    due_after_install: list[StartCommand] = field(default_factory=list)
    """Those that wait for `install` to succeed."""
    starting: threading.Lock = field(default_factory=threading.Lock)
    """Held while they run."""
    probed: tuple[object, Probed] | None = None
    """What the user's shell sets, and the state of the files from which it did."""

    @property
    def has_terminal(self) -> bool:
        """If so, a person's changes may not have been recorded yet."""
        running = list(self.jobs.values())
        return any(each.is_login or each.record.kind == StepKind.TERMINAL for each in running)

    def stop_checks(self, *, by_person: bool) -> None:
        """An agent cannot stop a person's. A call that was stopped is no longer in `checks`."""
        for channel, is_persons in self.checks.copy().items():
            if by_person or not is_persons:
                self.checks.pop(channel, None)
                channel.close()

    def disconnect_readers(self, reason: Error) -> None:
        """A caller who has stopped reading would hold up the end of a command for ever."""
        for channel in list(self.readers):
            channel.close(reason)


class Locks:
    """Only `transaction` takes these. Its docstring says what each is for."""

    def __init__(self) -> None:
        self.step = QueueLock()
        self.state = threading.RLock()


class Environment:
    def __init__(self, components: Components, metadata: Metadata, recent: list[State]) -> None:
        """`recent` is the end of the journal: its last step, and the calls that may be retried."""
        self.id = metadata.id
        self.project = metadata.project
        self.folder = components.folder
        self.journal = components.journal
        self.history = components.history
        self.resources = components.resources
        self.services = components.services
        self.writer = components.writer
        self.listener = components.listener
        self._quota = components.quota

        self.metadata = metadata
        self.state = recent[-1]
        self.is_deleted = False
        self.notices = [self.state.step] if self.state.has_notice else []
        """The steps whose notices the agent has yet to be given."""
        self.last_words = self.state.words or ""
        self.calls = CallLog(self.folder, recent)
        self.live = LiveState()
        self.locks = Locks()
        self._updating = threading.RLock()
        self._serial = self.layers.serial
        """The journal has no layer with a higher number, except one that a lease still holds."""
        if places := metadata.secret_places:
            layers = (each for state in self.journal.newest_first() for each in state.all_layers())
            self.policy.secrets.written |= values_at(places, self.layers, layers)

    def load_unread(self) -> None:
        """Find the notices and the last words of steps that were made before this worker began."""
        metadata, newest_first = self.metadata, self.journal.newest_first
        unread = takewhile(lambda it: it.step > metadata.last_notified, newest_first(b'"news":'))
        self.notices = sorted(each.step for each in unread if each.has_notice)
        own = takewhile(lambda it: it.time >= metadata.created, newest_first(b'"words":'))
        self.last_words = next((each.words for each in own if each.words is not None), "")

    @property
    def recipe(self) -> Recipe:
        index = self.state.recipe  # Read first: a recipe is stored before a step refers to it.
        return self.metadata.recipes[index]

    @property
    def config(self) -> Config:
        return self.metadata.config_with(self.recipe)

    @property
    def image(self) -> Image:
        return self.resources.host.images.get(self.recipe.image)

    @property
    def layers(self) -> LayerStore:
        return self.resources.host.layers

    @property
    def gateway(self) -> EnvironmentGateway:
        return self.resources.gateway

    @property
    def policy(self) -> EnvironmentPolicy:
        return self.resources.gateway.policy

    @property
    def processes(self) -> ProcessTable:
        return self.services.processes

    def changed(self) -> None:
        self.listener.environment_changed(self)

    def update_metadata(self, **changes: Any) -> None:
        with self._updating:
            self.journal.write_metadata(updated := replace(self.metadata, **changes))
            self.metadata = updated
        self.changed()

    def follow_config(self) -> None:
        """Put the metadata's new config into force. Nothing may be mounted."""
        config = self.metadata.config
        self._quota = DiskQuota(config.limits.disk, self.layers, self.resources.host.images)
        self.resources.reconfigure(config)
        self.policy.budget.replace_limits(config.budget)
        self.policy.reconfigure(self.config)

    def set_paused(self, paused: bool) -> None:
        self.update_metadata(paused=paused)
        if paused:
            unread = (self.history.read_step(self.state.record, n) for n in self.notices[::-1])
            if message := next((s.step for s in unread if s.kind == StepKind.MESSAGE), None):
                self.update_metadata(pause_message=message)

    def require_message_read(self, notified: int) -> None:
        """Refuse a call that came too early to heed the message. `notified` is from its arrival."""
        message = self.metadata.pause_message
        if message in self.notices or notified < message <= self.metadata.last_notified:
            raise Paused(
                f"the user paused {self.id} to send a message, and nothing was done",
                hint="Read it, and make the call again if it still fits.",
            )

    def add_recipe(self, recipe: Recipe, **changes: Any) -> int:
        """Store a recipe, along with other changes of the metadata. Returns its index."""
        with self._updating:
            self.update_metadata(recipes=(*self.metadata.recipes, recipe), **changes)
            return len(self.metadata.recipes) - 1

    def state_at(self, step: int | None) -> State:
        """The state after a step, or the present one. The current lease holds its layers."""
        if step is None or step == self.state.step:
            self.layers.retain((state := self.state).layers)
            return state
        if not 0 <= step < self.state.step:
            raise NotFound(
                f"{self.id} has no step {step}", hint=f"Its steps are 0 to {self.state.step}."
            )
        found = self.journal.find(step)
        if found and found.layers and self.layers.retain(found.all_layers()):
            return found
        held = [state for state in self.journal.read() if state.layers]
        nearest = min(held, key=lambda state: abs(state.step - step))
        raise NotFound(
            f"the file system of {self.id}@{step} is no longer held",
            hint=f"Its commits are still in git. The nearest step held is {nearest.step}.",
        )

    def view(self, step: int | None = None) -> View:
        return self.layers.view(self.state_at(step).layers)

    def held_layers(self, seen: set[object] | None = None) -> set[str]:
        """Every layer that any of its steps needs. `Journal.gather` explains `seen`."""
        return self._present_layers() | self._recorded_layers(seen)

    def without_held(self, layers: set[str], oldest: int, seen: set[object]) -> set[str]:
        """`oldest` is the lowest serial number among the layers."""
        layers = layers - self._present_layers()  # First, since a step moves layers from there.
        return layers - self._recorded_layers(seen) if oldest <= self._serial else layers

    def _present_layers(self) -> set[str]:
        return self.state.all_layers() | self.services.layers() | self.resources.mounted_layers()

    def _recorded_layers(self, seen: set[object] | None = None) -> set[str]:
        with suppress(FileNotFoundError):
            return self.journal.gather(State.all_layers, seen)
        return set()

    def disk_room(self) -> int | None:
        """What is left of `limits.disk`. Earlier steps count too, but base layers do not."""
        if self._quota.limit is None:
            return None
        base = self.state.layers[: self.recipe.base_depth]
        held = self.state.all_layers().union(self.services.layers(), self.resources.docker.layers)
        return self._quota.room(held, base, self._recorded_layers)

    def uncounted_layers(self) -> set[str]:
        """Those that take none of `limits.disk`."""
        return self._quota.uncounted(self.state.layers[: self.recipe.base_depth])

    def recount_disk(self) -> None:
        """Call it after each step, and once what the mounts have written is in layers."""
        self._serial = self.layers.serial
        self._quota.add(self.state.all_layers())
        if self.resources.disk_use.is_counting and (room := self.disk_room()) is not None:
            self.resources.disk_use.restart(room)

    def replace_steps(self, states: list[State]) -> None:
        self._serial = self.layers.serial
        self.journal.rewrite(states)
        self._quota.reset()

    def network_for(self, port: int) -> Network:
        """Where a forwarded port leads."""
        return self.services.network_for(port) or self.resources.network
