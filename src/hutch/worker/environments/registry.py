"""All the environments of a worker: loading, naming, deleting and watching them."""

import threading
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from hutch.core.names import check_name, fresh_name, pick_name
from hutch.core.records import EndedBy, ModelTurn, StepKind
from hutch.errors import AlreadyExists, Damaged
from hutch.wire.messages.network import Access
from hutch.worker.environments import transaction
from hutch.worker.environments.background import ProcessTable
from hutch.worker.environments.call_log import REMEMBERED_CALLS
from hutch.worker.environments.environment import Components, Environment
from hutch.worker.environments.journal import Journal, Metadata
from hutch.worker.environments.prewarm import Prewarmer
from hutch.worker.environments.quota import DiskQuota, shared_layers
from hutch.worker.environments.recording import StepWriter
from hutch.worker.environments.resources import Host, Resources
from hutch.worker.environments.services import Services
from hutch.worker.environments.services.container import ServiceContainer
from hutch.worker.gateway.environment_gateway import EnvironmentGateway
from hutch.worker.gateway.gateway import Gateway
from hutch.worker.git.history import Histories
from hutch.worker.layers.store import serial_of
from hutch.worker.sandbox.job import stop_together
from hutch.worker.system.deferred import defer
from hutch.worker.system.disk import remove_tree


class Subscription:
    """The environments that changed since a watcher last looked."""

    def __init__(self) -> None:
        self.pending: dict[Environment, None] = {}
        self.wake = threading.Event()

    def take(self) -> list[Environment]:
        self.wake.clear()
        taken = list(self.pending)
        for env in taken:
            del self.pending[env]
        return taken


class Registry:
    def __init__(
        self, folder: Path, host: Host, histories: Histories, gateway: Gateway, prewarmer: Prewarmer
    ) -> None:
        self.folder = folder
        self.unreadable: dict[str, str] = {}
        """Folders that could not be loaded, as `PROJECT/ID`, and why."""
        self._host = host
        self._histories = histories
        self._gateway = gateway
        self._prewarmer = prewarmer
        self._projects: dict[str, dict[str, Environment]] = {}
        self._reserved: set[tuple[str, str]] = set()
        """The project and id of each environment that is being made."""
        self._naming = threading.Lock()
        self._subscriptions: set[Subscription] = set()

    def load(self) -> None:
        for folder in sorted(self.folder.glob("*/*")):
            journal = Journal(folder)
            if not journal.exists():
                self._histories.of(folder.parent.name).delete_refs(folder.name)
                remove_tree(folder)
                continue
            try:
                metadata = journal.read_metadata()
                if not (recent := list(islice(journal.newest_first(), REMEMBERED_CALLS))):
                    raise Damaged("its journal is empty")
            except Damaged as error:
                self.unreadable[f"{folder.parent.name}/{folder.name}"] = error.message
                continue
            env = Environment(self._components(folder, metadata), metadata, recent[::-1])
            env.load_unread()
            self._projects.setdefault(env.project, {})[env.id] = env
        for env in self.all():
            if env.metadata.temporary:
                self.delete(env)

    # Finding

    def all(self) -> list[Environment]:
        return [env for project in list(self._projects.values()) for env in list(project.values())]

    def of(self, project: str) -> list[Environment]:
        return list(self._projects.get(project, {}).values())

    def find(self, project: str, id: str) -> Environment | None:
        return self._projects.get(project, {}).get(id)

    def get(self, project: str, name: str) -> Environment:
        """The environment with this id, or the only one whose id starts with it."""
        if (env := self.find(project, name)) and not env.metadata.checks_of:
            return env
        known = {env.id: env for env in self.of(project) if not env.metadata.checks_of}
        return known[pick_name(name, list(known))]

    def count_being_made(self) -> int:
        return len(self._reserved)

    # Adding and deleting

    @contextmanager
    def reserve(
        self,
        metadata: Metadata,
        taken_elsewhere: Collection[str] = (),
        *,
        access: Access | None = None,
        parent: Environment | None = None,
    ) -> Iterator[tuple[Components, Metadata]]:
        """Reserve a name and a folder for a new environment, or for a fork of `parent`.

        The metadata comes back with its id, which is chosen if it was empty. The block ends by
        calling `add`. If it raises, nothing of the environment is left.
        """
        project = check_name(metadata.project, "a project")
        with self._naming:
            taken = {*self._projects.get(project, ()), *taken_elsewhere}
            taken.update(id for each, id in self._reserved if each == project)
            if metadata.id in taken or f"{project}/{metadata.id}" in self.unreadable:
                raise AlreadyExists(
                    f"there is an environment {metadata.id!r} already", hint="Pick another name."
                )
            metadata = replace(metadata, id=check_name(metadata.id or fresh_name(taken)))
            self._reserved.add((project, metadata.id))
        try:
            folder = self.folder / project / metadata.id
            inherited = parent.gateway if parent else None
            components = self._components(folder, metadata, access, inherited)
            try:
                components.resources.tools.mkdir(parents=True)
                _ = components.resources.gateway  # A fork takes its parent's secrets as of now.
                yield components, metadata
            except BaseException:
                components.services.remove_all()
                components.resources.close()
                _remove_stored(components, metadata.id)
                self.collect(self._host.layers.clear_lease())
                raise
        finally:
            with self._naming:
                self._reserved.remove((project, metadata.id))

    def add(self, env: Environment, first_step: StepKind) -> Environment:
        """Make an environment known. `first_step` is the kind of the step that made it."""
        self._projects.setdefault(env.project, {})[env.id] = env
        self.environment_changed(env)
        self.step_recorded(env, first_step)
        return env

    def delete(self, env: Environment, guard: AbstractContextManager[None] | None = None) -> None:
        """`guard` may refuse the deletion, and is held until further steps are refused."""
        with guard or nullcontext():
            if not transaction.mark_deleted(env):
                return
        held = env.held_layers()
        with transaction.unmounted(env):
            _remove_stored(env, env.id)
            del self._projects[env.project][env.id]
        self.environment_changed(env)
        self.collect(held)

    @contextmanager
    def no_new_environments(self) -> Iterator[bool]:
        """Keep creations and forks waiting. Yields False if one had begun already."""
        with self._naming:
            yield not self._reserved

    def _components(
        self,
        folder: Path,
        metadata: Metadata,
        access: Access | None = None,
        parent: EnvironmentGateway | None = None,
    ) -> Components:
        host, config = self._host, metadata.config

        def current() -> Environment | None:
            """None before the environment's first step, and after its deletion."""
            env = self.find(metadata.project, metadata.id)
            return env if env and env.resources is resources else None

        def on_change() -> None:
            if env := current():
                self.environment_changed(env)

        def restart(container: ServiceContainer) -> None:
            if env := current():
                transaction.restart_service(env, container)

        def on_policy_change() -> None:
            if env := current():
                _stop_agents_over_budget(env)
                self.environment_changed(env)

        def on_model_turn(turn: ModelTurn, seconds: float) -> None:
            if env := current():
                transaction.record_model_turn(env, turn, seconds)

        def open_gateway() -> EnvironmentGateway:
            nonlocal access, parent
            gateway = self._gateway.open(
                folder / "guard",  # The format of the store fixes this name.
                config,
                name=metadata.checks_of or metadata.id,
                project=metadata.project,
                on_change=on_policy_change,
                on_model_turn=on_model_turn,
                access=access,
                parent=parent,
            )
            access = parent = None  # Or a chain of forks would keep every ancestor in memory.
            return gateway

        journal, history = Journal(folder), self._histories.of(metadata.project)
        resources = Resources(host, folder, config, open_gateway)
        services = Services(resources, ProcessTable(folder / "processes"), on_change, restart)
        quota = DiskQuota(config.limits.disk, host.layers, host.images)
        writer = StepWriter(journal, history, resources, services)
        return Components(folder, journal, history, quota, resources, services, writer, self)

    # Collecting layers

    def held_layers(self) -> set[str]:
        seen: set[object] = set()
        envs = (env for env in self.all() if not env.is_deleted)
        return set[str]().union(*(env.held_layers(seen) for env in envs))

    def collect(self, layers: set[str]) -> None:
        """Remove those of these layers that no lease, image, cache entry or environment holds."""

        def unreferenced(candidates: set[str]) -> set[str]:
            left = candidates - shared_layers(self._host.layers, self._host.images)
            by_age, seen = sorted(left, key=serial_of, reverse=True), set[object]()
            # Newer environments first: a fork holds most of what its parent does.
            for env in reversed(self.all()):
                while by_age and by_age[-1] not in left:
                    by_age.pop()
                if by_age and not env.is_deleted:
                    left = env.without_held(left, serial_of(by_age[-1]), seen)
            return left

        self._host.layers.collect(layers, unreferenced)

    # Watching

    def step_recorded(self, env: Environment, kind: StepKind) -> None:
        defer(lambda: self._prewarmer.schedule(env, kind))
        defer(env.changed)

    def environment_changed(self, env: Environment) -> None:
        if not env.metadata.temporary:
            for subscription in list(self._subscriptions):
                subscription.pending[env] = None
                subscription.wake.set()

    @contextmanager
    def subscribe(self) -> Iterator[Subscription]:
        self._subscriptions.add(subscription := Subscription())
        try:
            subscription.pending |= {env: None for env in self.all() if not env.metadata.temporary}
            yield subscription
        finally:
            self._subscriptions.discard(subscription)


def _remove_stored(parts: Components | Environment, id: str) -> None:
    """Remove an environment's folder and refs. This needs no disk space."""
    parts.writer.compactor.abandon()
    parts.services.processes.close()
    with suppress(OSError):
        parts.resources.close_gateway()
    parts.journal.delete()
    parts.history.delete_refs(id)
    remove_tree(parts.folder)


def _stop_agents_over_budget(env: Environment) -> None:
    jobs = [job for job, step in list(env.live.jobs.items()) if not step.caller.is_person]
    if jobs and env.policy.status.current() == "over budget":
        stop_together(jobs, EndedBy.BUDGET)
