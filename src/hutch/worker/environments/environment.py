"""One environment on the worker."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from hutch.core.config import Config
from hutch.core.environments import Details, Summary
from hutch.core.records import Caller, ModelTurn, Step
from hutch.errors import Error, NotFound, Paused, Refused, Untrusted
from hutch.util.threads import if_free
from hutch.wire.channel import Channel
from hutch.wire.messages.base import StepRequest
from hutch.worker.environments import recording, status
from hutch.worker.environments.background import ProcessTable
from hutch.worker.environments.journal import Journal, Metadata, Recipe, State
from hutch.worker.environments.pending_step import PendingStep, on_behalf_of
from hutch.worker.environments.resources import Resources
from hutch.worker.environments.services import Services
from hutch.worker.gateway.guard import Guard
from hutch.worker.gateway.network import Network
from hutch.worker.layers.compaction import Compactor
from hutch.worker.layers.root import Root
from hutch.worker.layers.store import Stack
from hutch.worker.layers.view import View
from hutch.worker.policy.scrubbing import scrubbed
from hutch.worker.sandbox.job import Job
from hutch.worker.system.deferred import defer

if TYPE_CHECKING:
    from hutch.worker.worker import Worker

T = TypeVar("T")

_REMEMBERED_CALLS = 64


class Environment:
    def __init__(
        self, worker: "Worker", folder: Path, facts: Metadata, states: list[State]
    ) -> None:
        self.worker = worker
        self.folder = folder
        self.facts = facts
        self.id, self.project = facts.id, facts.project
        self.base, self.author = facts.base, facts.author
        self.state = states[-1]
        self.journal = Journal(folder)
        self.history = worker.histories.of(facts.project)
        self.tools = folder / "tools"

        self.turn = threading.RLock()
        """Held for the whole of a step that others must not run beside. Taken before `lock`."""
        self.lock = threading.RLock()
        """Held briefly, around the mount and the journal."""
        self.resources = Resources(self)
        self.services = Services(self)
        self.processes = ProcessTable(folder / "processes")
        self.compactor = Compactor(worker.layers)
        self.jobs: dict[Job, PendingStep] = {}
        """What runs on the environment's own file system, oldest first."""
        self.readers: set[Channel] = set()
        """The calls that take those jobs' output."""
        self.running: str | None = None
        self.attendants: dict[object, bool] = {}
        """The agents that are connected, and whether each says that it is busy."""
        self.is_deleted = False
        self.calls = {each.call: each.step for each in states[-_REMEMBERED_CALLS:]}
        self.begun = deque([self.journal.last_begun()], _REMEMBERED_CALLS)
        """Calls whose commands were started. Those that are not in `calls` came to no step."""
        self.news = [each.step for each in states if each.news and each.step > facts.told]
        self._guard: Guard | None = None
        self._guarding = threading.Lock()
        self.agent_acted = -float("inf")

    @property
    def guard(self) -> Guard:
        return self._guard or self.make_guard()

    def make_guard(self, **origin: Any) -> Guard:
        with self._guarding:
            if self._guard is None:
                (folder := self.folder / "guard").mkdir(exist_ok=True)
                self._guard = self.worker.gateway.guard(
                    folder,
                    self.config,
                    self._guard_changed,
                    name=self.id,
                    project=self.project,
                    **origin,
                )
                self._guard.on_model = self._metered
            return self._guard

    @property
    def recipe(self) -> Recipe:
        return self.facts.recipes[self.state.recipe]

    @property
    def image(self) -> str:
        return self.recipe.image

    @property
    def config(self) -> Config:
        recipe = self.recipe
        return replace(
            self.facts.config,
            image=recipe.image_name,
            setup=recipe.setup,
            env=recipe.variables,
            services=recipe.services,
        )

    @property
    def has_visitor(self) -> bool:
        """Whether a terminal is open, whose changes may not have been recorded yet."""
        return any(draft.record.kind == "terminal" for draft in list(self.jobs.values()))

    def amend(self, **facts: Any) -> None:
        with self.lock:
            self.journal.write_facts(amended := replace(self.facts, **facts))
            self.facts = amended
        self.changed()

    def change_config(self, config: Config) -> None:
        self.amend(config=config)

    def set_paused(self, paused: bool) -> None:
        self.amend(paused=paused)

    def add_recipe(self, recipe: Recipe) -> int:
        with self.lock:
            self.amend(recipes=(*self.facts.recipes, recipe))
            return len(self.facts.recipes) - 1

    def hang_up(self, reason: Error) -> None:
        """A caller who has stopped reading would hold up the end of a command for ever."""
        for channel in list(self.readers):
            channel.close(reason)

    def changed(self) -> None:
        self.worker.environments.announce(self)

    def summary(self) -> Summary:
        return status.summary_of(self)

    def details(self) -> Details:
        return status.details_of(self)

    def state_at(self, step: int | None) -> State:
        if step is None or step == self.state.step:
            return self.state
        if not 0 <= step < self.state.step:
            raise NotFound(
                f"{self.id} has no step {step}", hint=f"Its steps are 0 to {self.state.step}."
            )
        held = [state for state in self.journal.read() if state.layers]
        nearest = min(held, key=lambda state: abs(state.step - step))
        if nearest.step != step or not self.worker.layers.has(nearest.all_layers()):
            raise NotFound(
                f"the file system of {self.id}@{step} is no longer held",
                hint=f"Its commits are still in git. The nearest step held is {nearest.step}.",
            )
        return nearest

    def view(self, step: int | None = None) -> View:
        return self.worker.layers.view(self.state_at(step).layers)

    @contextmanager
    def reading(self, step: int | None = None) -> Iterator[Root]:
        with self.lock:
            root, done = self.resources.read(step)
        try:
            with root:
                yield root
        finally:
            done()

    def network_for(self, port: int) -> Network:
        """Where a forwarded port leads."""
        return self.services.network_for(port) or self.resources.network

    def layers(self) -> set[str]:
        """Every layer that the environment needs, for any of its steps."""
        held = self.state.all_layers() | self.services.layers()
        if machine := self.resources.machine:
            held.update(machine.overlay.stack)
        with suppress(FileNotFoundError):
            held.update(*(state.all_layers() for state in self.journal.read()))
        return held

    def scrub(self, value: T) -> T:
        return scrubbed(value, self.guard.scrubber) if self.guard.secrets() else value

    def admit(self, caller: Caller, *, throwaway: bool = False) -> float | None:
        """Raise unless `caller` may make a step now. Returns the seconds that are left to spend."""
        if self.is_deleted:
            raise NotFound(f"the environment {self.id} was deleted")
        if self.facts.untrusted:
            raise Untrusted(
                f"{self.id} was pulled and is not trusted yet",
                hint="Look at it with `hutch log` and `hutch diff`, then run `hutch trust`.",
            )
        if self.facts.paused and not caller.is_person:
            raise Paused(
                f"the user has paused {self.id}, and nothing was done",
                hint=f"Wait, or ask them to run `hutch resume {self.id}`.",
            )
        if caller.is_person and (throwaway or self.facts.temporary):
            self.guard.require_access()
            return None  # The user's checks are not the agent's spending.
        left = self.guard.admit(caller)
        if not caller.is_person:
            self.agent_acted = time.monotonic()
            if self.facts.finished or self.facts.failure:
                self.amend(finished=False, failure=None)
        return left

    def begin(self, request: StepRequest[Any], kind: str, command: str | None) -> PendingStep:
        return PendingStep(kind, request.caller, command, request.explanation, request.call_id)

    @contextmanager
    def step(self, request: StepRequest[Any], kind: str, command: str) -> Iterator[PendingStep]:
        """A step that changes files through `files`. After an error, there is no step."""
        with self.turn:
            self.admit(request.caller)
            self.settle()
            draft = self.begin(request, kind, command)
            with self.lock:
                overlay, owner = self.resources.hold().overlay, self.resources.user.ids
                self.running = command

            def open_files() -> Root:
                if kind != "sync":
                    return overlay.root.at(self.facts.config.workdir, owner)
                # The user's own commits may change what is read-only for everybody else.
                with overlay.without_binds() as root:
                    return root.at(self.facts.config.workdir, owner)

            draft.open_files = open_files
            try:
                yield draft
            except BaseException:
                draft.finish()
                with self.lock:
                    self.running = None
                    self.resources.withdraw()
                raise
            draft.finish()
            with self.lock:
                self.running = None
                self.record(draft, self.resources.release())
        if draft.record.ended_by == "disk":
            raise Refused(draft.notes[0], hint="Delete files, or ask the user to raise the limit.")

    def settle(self, *, thorough: bool = False) -> None:
        """Record what lasting commands have written, unless a step is under way that will."""
        with if_free(self.turn) as is_free:
            if is_free and self.resources.machine:
                with self.lock:
                    if changes := self.resources.capture(thorough=thorough):
                        self.record(on_behalf_of(list(self.jobs.values())), changes)

    def record(
        self, draft: PendingStep, changes: Path | None = None, onto: State | None = None
    ) -> Step:
        """Make the step: seal `changes` onto the present state, or onto the one given."""
        with self.worker.busy(), self.lock:
            if self.is_deleted:
                raise NotFound(f"the environment {self.id} was deleted")
            state = recording.store_step(self, draft, changes, onto)
            self.state = state
            self.calls[state.call] = state.step
            if len(self.calls) > _REMEMBERED_CALLS:
                del self.calls[next(iter(self.calls))]
            if state.news:
                self.news.append(state.step)
            self.publish()
        if not (self.facts.temporary and draft.caller.is_person):
            self.guard.charge(draft.record)
        if not draft.caller.is_person:
            self.agent_acted = time.monotonic()
        defer(lambda: self.worker.prewarmer.after_step(self, draft.record.kind))
        defer(self.changed)
        return draft.record

    def publish(self) -> None:
        self.history.publish(self.id, self.state.commit, self.state.record)

    def thin(self, keep: Callable[[State], bool], layers: Stack | None = None) -> None:
        """Give up the file systems of earlier steps. Their commits and records stay."""
        with self.lock:
            held, states = self.layers(), self.journal.read()
            self.compactor.abandon()
            state = replace(self.state, layers=layers, own=None) if layers else self.state
            kept = [each if keep(each) else each.thinned() for each in states[:-1]]
            self.journal.rewrite([*kept, state])
            self.state = state
        self.worker.layers.later(lambda: self.worker.environments.release(held))

    def _guard_changed(self) -> None:
        if self._guard and self._guard.status() == "over budget":
            for job, draft in list(self.jobs.items()):
                if not draft.caller.is_person:
                    job.stop("budget")
        self.changed()

    def _metered(self, turn: ModelTurn, seconds: float) -> None:
        draft = PendingStep("model", Caller("agent", turn.name))
        draft.record.model, draft.record.seconds = turn, seconds
        try:
            self.settle()
            self.record(draft)
        except Error:
            if not self.is_deleted:
                raise
