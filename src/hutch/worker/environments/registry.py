"""All the environments of a worker."""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from hutch.core.names import check_name, fresh_name, pick_name
from hutch.errors import AlreadyExists, Damaged, NotFound
from hutch.wire.messages.base import StepRequest
from hutch.worker.environments import lifecycle
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.journal import Journal, Metadata, State
from hutch.worker.environments.restore import restored
from hutch.worker.system.disk import remove_tree

if TYPE_CHECKING:
    from hutch.worker.worker import Worker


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
    def __init__(self, worker: "Worker") -> None:
        self._worker = worker
        self.folder = worker.state / "environments"
        self._projects: dict[str, dict[str, Environment]] = {}
        self._unborn: dict[tuple[str, str], Environment | None] = {}
        self.unreadable: dict[str, str] = {}
        """Folders that could not be loaded, and why."""
        self._subscriptions: set[Subscription] = set()
        self._lock = threading.Lock()
        self._releasing = threading.Lock()

    def load(self) -> None:
        for folder in sorted(self.folder.glob("*/*")):
            journal = Journal(folder)
            if not journal.exists():
                self._worker.histories.of(folder.parent.name).forget(folder.name)
                remove_tree(folder)
                continue
            try:
                facts, states = journal.read_facts(), journal.read()
                if not states:
                    raise Damaged("its journal is empty")
            except Damaged as error:
                self.unreadable[f"{folder.parent.name}/{folder.name}"] = error.message
                continue
            env = Environment(self._worker, folder, facts, states)
            self._projects.setdefault(env.project, {})[env.id] = env
        for env in self.all():
            if env.facts.temporary:
                self.delete(env)

    def all(self) -> list[Environment]:
        return [env for project in list(self._projects.values()) for env in list(project.values())]

    def of(self, project: str) -> list[Environment]:
        return list(self._projects.get(project, {}).values())

    def find(self, project: str, id: str) -> Environment | None:
        return self._projects.get(project, {}).get(id)

    def get(self, project: str, name: str) -> Environment:
        known = self._projects.get(project, {})
        return known.get(name) or dict(known)[pick_name(name, list(known))]

    @contextmanager
    def adding(
        self, facts: Metadata, states: list[State], elsewhere: Collection[str] = ()
    ) -> Iterator[Environment]:
        """An environment that exists once the block has ended well, and else leaves nothing."""
        project = check_name(facts.project, "a project")
        with self._lock:
            taken = {
                *self._projects.get(project, ()),
                *(n for p, n in self._unborn if p == project),
            }
            taken.update(elsewhere)
            if facts.id in taken or f"{project}/{facts.id}" in self.unreadable:
                raise AlreadyExists(
                    f"there is an environment {facts.id!r} already", hint="Pick another name."
                )
            name = check_name(facts.id or fresh_name(taken))
            self._unborn[project, name] = None
        env, folder = None, self.folder / project / name
        try:
            (folder / "tools").mkdir(parents=True)
            env = Environment(self._worker, folder, replace(facts, id=name), states)
            self._unborn[project, name] = env
            env.journal.rewrite(state for state in states if state.step >= 0)
            yield env
            env.journal.write_facts(env.facts)
            self._projects.setdefault(project, {})[name] = env
            self.announce(env)
        except BaseException:
            if env:
                self.delete(env)
            remove_tree(folder)
            raise
        finally:
            del self._unborn[project, name]

    def adopt(
        self,
        source: Environment,
        request: StepRequest[Any],
        *,
        name: str,
        title: str,
        commit: str,
        record: str,
        step: int,
        untrusted: bool,
        details: dict[str, Any],
    ) -> Environment:
        """A fork of `source` that has somebody else's history, and the workspace of `commit`."""
        if (old := self.find(source.project, name)) and old.facts.untrusted:
            self.delete(old)
        facts = replace(lifecycle.offspring(source, name, title), untrusted=untrusted, told=step)
        with source.lock:
            state = restored(source, source.state, source.state.commit, commit)
            state = replace(state, step=step, record=record)
            with self.adding(facts, [replace(state, own=None)]) as env:
                env.make_guard(parent=source.guard)
                draft = env.begin(request, "pull", f"pull {name}")
                draft.details.update(details)
                env.record(draft)
        return env

    def delete(self, env: Environment) -> None:
        with env.lock:
            if env.is_deleted:
                return
            env.is_deleted = True
            for job in env.jobs:
                job.kill("stop")
        env.hang_up(NotFound(f"the environment {env.id} was deleted"))
        with env.turn, env.lock:
            held = env.layers()
            env.services.drop_all()
            env.resources.close()
            env.compactor.abandon()
            with suppress(OSError):  # Making a guard takes room, which deleting must not need.
                env.guard.close()
            env.journal.retire()
            env.history.forget(env.id)
            remove_tree(env.folder)
            if self.find(env.project, env.id) is env:
                del self._projects[env.project][env.id]
        self.announce(env)
        self.release(held)

    @contextmanager
    def closed_to_new(self) -> Iterator[bool]:
        """Hold off new environments. Tells whether none is in the making."""
        with self._lock:
            yield not self._unborn

    def needed_layers(self) -> set[str]:
        everyone = {*filter(None, list(self._unborn.values())), *self.all()}
        return set().union(*(env.layers() for env in everyone if not env.is_deleted))

    def release(self, layers: set[str]) -> None:
        """Remove those of these layers that nothing needs."""
        with self._releasing:
            if unshared := layers - self._worker.shared_layers():
                self._worker.layers.remove(unshared - self.needed_layers())

    def announce(self, env: Environment) -> None:
        is_known = self.find(env.project, env.id) is env
        if not env.facts.temporary and (is_known or env.is_deleted):
            for subscription in list(self._subscriptions):
                subscription.pending[env] = None
                subscription.wake.set()

    @contextmanager
    def subscribe(self) -> Iterator[Subscription]:
        self._subscriptions.add(subscription := Subscription())
        try:
            subscription.pending |= {env: None for env in self.all() if not env.facts.temporary}
            yield subscription
        finally:
            self._subscriptions.discard(subscription)
