"""What `fsck` does."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial

from hutch.core.text import counted, one_line, path_text
from hutch.errors import Damaged, Error, NotFound
from hutch.wire.channel import Channel
from hutch.wire.messages.git import RefNamespace
from hutch.wire.messages.maintenance import Fault, LostObjects
from hutch.worker.environments import transaction
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.journal import State
from hutch.worker.git.history import History
from hutch.worker.git.trees import Entry
from hutch.worker.layers.deltas import Contents, blank, deltas_in
from hutch.worker.layers.store import LayerStore, serial_of
from hutch.worker.maintenance import objects, recovery
from hutch.worker.maintenance.checksums import Checksums, checksum
from hutch.worker.maintenance.gc import maintenance_lock
from hutch.worker.maintenance.journals import completed, has_gaps
from hutch.worker.maintenance.workspaces import Workspace
from hutch.worker.worker import Worker

Finding = tuple[str, str, Callable[[], str] | None]
"""A subject, its problem, and what repairs it. Each is repaired before the next is looked for."""


def check(worker: Worker, repair: bool, channel: Channel) -> list[Fault]:
    faults = []
    with maintenance_lock:
        for subject, problem, fix in _Inspection(worker, channel).findings():
            try:
                faults.append(Fault(subject, problem, fix() if repair and fix else None))
            except Error as error:
                faults.append(Fault(subject, f"{problem}; it cannot be repaired: {error}"))
    return faults


def drop_damaged_objects(worker: Worker) -> list[LostObjects]:
    """The list of a project's base comes first, since its work borrows from that."""
    found = []
    with maintenance_lock:
        for history in worker.histories.all():
            store = history.store
            with store.receiving, suppress(Error):  # `check` reports it.
                had_damage = objects.remove_damaged(store)
                store.trees.clear_cache()
                for repository in objects.repositories(store):
                    if (lost := objects.lost_objects(repository)) or had_damage:
                        namespace: RefNamespace = "base" if repository is store.base else "work"
                        found.append(LostObjects(history.project, namespace, lost, store.shallow))
    return found


class _Inspection:
    def __init__(self, worker: Worker, channel: Channel) -> None:
        self._worker, self._channel = worker, channel
        self._checksums = Checksums(worker.state, worker.layers)
        self._changed = self._checksums.changed()
        self._verified: set[tuple[str, Entry]] = set()

    def findings(self) -> Iterator[Finding]:
        worker = self._worker
        for name, problem in list(worker.environments.unreadable.items()):
            yield name, problem, partial(self._move_to_lost, name)
        yield from self._check_shared_layers()
        for layer in sorted(worker.layers.all(), key=serial_of):
            if files := list(_unreadable_deltas(worker.layers, layer)):
                problem = f"{counted(len(files), 'large file')} in it cannot be read"
                yield f"layer {layer}", problem, partial(self._blank, layer, files)
        for env in worker.environments.all():
            try:
                yield from (each for each in self._check_environment(env) if not env.is_deleted)
            except (Error, OSError) as error:
                if not env.is_deleted:
                    yield env.id, f"it cannot be checked: {error}", None
        for history in worker.histories.all():
            yield from self._check_history(history)
        with suppress(OSError):  # A full disk must not hide what was found.
            self._checksums.save(self._checksums.compute())

    def _check_shared_layers(self) -> Iterator[Finding]:
        """Images, set-ups and checkouts. They can be made again, so damaged ones are removed."""
        worker = self._worker
        subjects: dict[str, str] = {}
        for entry in worker.layers.cache_entries():
            if entry.kind != "install":
                subjects |= dict.fromkeys(entry.stack, f"cache {entry.kind}")
            elif not self._changed.keys().isdisjoint(entry.stack):
                # Its layers are the first step of environments, which must not lose them.
                forget = partial(self._forget_install, entry.key)
                yield "cache install", "files in it have changed", forget
        for env in worker.environments.all():
            for layer in env.state.layers[: env.recipe.base_depth]:
                subjects.setdefault(layer, "cache")
        subjects |= {layer: "image host" for stack in worker.images.stacks() for layer in stack}
        for info in worker.images.describe():
            subject = f"image {min(info.names, default=info.id)}"
            layers = worker.images.get(info.id).layers
            subjects |= dict.fromkeys(layers, subject)
            if not worker.layers.has(layers):
                yield subject, "a layer is gone", partial(self._forget_image, info.id)
        for layer in sorted(self._changed.keys() & subjects.keys()):
            yield subjects[layer], "files in it have changed", partial(self._remove_shared, layer)

    def _check_environment(self, env: Environment) -> Iterator[Finding]:
        layers, work = self._worker.layers, env.history.store.work
        with transaction.between_commits(env):
            state, is_stored = env.state, _is_stored(env)
            refs = work.ref(f"refs/heads/{env.id}"), work.ref(f"refs/records/{env.id}")
        if not is_stored:
            yield env.id, "its journal is damaged", partial(_rewrite_journal, env)
        if refs != (state.commit, state.record):
            yield env.id, "a ref of it is missing or wrong", partial(_publish, env)
        if not recovery.is_whole(env, env.state):
            fix = partial(recovery.recover, env, self._channel)
            yield env.id, "its files or its newest commit are gone", fix
        if recovery.is_whole(env, state := env.state):
            try:
                self._worker.images.get(env.recipe.image)
            except NotFound:
                yield env.id, "its image is gone", partial(recovery.ask_for_image, env.recipe)
            if paths := Workspace(env, state, self._verified).differences():
                problem = f"the workspace differs from its commit in {_list_files(paths)}"
                yield env.id, problem, partial(self._restore, env)
            own = layers.with_bases(state.all_layers()) - set(state.layers[: env.recipe.base_depth])
            if changed := own & self._changed.keys():
                problem = "files that its steps wrote have changed on the disk"
                yield env.id, problem, partial(self._accept, env, changed)
        with transaction.between_commits(env):
            earlier = env.journal.read()[:-1] if env.journal.exists() else []
            gone = {each.step for each in earlier if not layers.has(each.all_layers())}
        # What the present state shares with them has been reported above.
        hidden = self._changed.keys() - layers.with_bases(env.state.all_layers())
        if gone := gone | _steps_on(env, earlier, hidden):
            problem = f"the files of {counted(len(gone), 'earlier step')} are gone or damaged"
            yield env.id, problem, partial(_thin_out, env, gone)

    def _check_history(self, history: History) -> Iterator[Finding]:
        store, subject = history.store, f"history {history.project}"
        with store.receiving:
            repositories = objects.repositories(store)
            damaged = [path for each in repositories for path in objects.damaged_files(each)]
        if damaged:
            yield subject, f"git cannot read {counted(len(damaged), 'file')}", None
            return
        try:
            lost = {oid for each in repositories for oid in objects.lost_objects(each)}
        except Error as error:
            yield subject, error.message, None
            return
        if lost:
            yield subject, f"it lacks {counted(len(lost), 'git object')}", _no_copy

    def _move_to_lost(self, name: str) -> str:
        worker = self._worker
        target = worker.state / "lost" / name
        target.parent.mkdir(parents=True, exist_ok=True)
        while target.exists():
            target = target.with_name(f"{target.name}+")
        (worker.environments.folder / name).rename(target)
        del worker.environments.unreadable[name]
        place = target.relative_to(worker.state)
        return f"It was moved to {place} in the state folder. Its branch is untouched."

    def _blank(self, layer: str, files: list[str]) -> str:
        """No mount could open such a file, or even delete it."""
        for file in files:
            blank(file)
        self._changed[layer] = checksum(self._worker.layers.path(layer))
        return "They now hold zeros."

    def _forget_install(self, key: str) -> str:
        self._worker.layers.forget(key)
        return "It will not be reused."

    def _forget_image(self, id: str) -> str:
        self._worker.images.remove(id)
        return "It was removed, and is fetched again when it is next named."

    def _remove_shared(self, layer: str) -> str:
        worker = self._worker
        users = [env for env in worker.environments.all() if layer in env.state.all_layers()]
        for env in users:
            transaction.require_idle(env)
        with ExitStack() as held:
            for env in sorted(users, key=lambda env: env.metadata.created):
                held.enter_context(transaction.unmounted(env))
            worker.layers.remove([layer])
        for info in worker.images.describe():
            if layer in worker.images.get(info.id).layers:
                self._forget_image(info.id)
        return "The damaged layer was removed, and is made or fetched again when it is next needed."

    def _restore(self, env: Environment) -> str:
        layers = self._worker.layers
        with transaction.unmounted(env):
            workspace = Workspace(env, env.state, self._verified)
            paths = workspace.differences()
            note = f"Damage was undone from git: {_list_files(paths)}."
            recovery.restore_files(env, workspace.as_commit(paths), note)
        # The damage may be in a checkout that has no checksum yet.
        for entry in layers.cache_entries():
            if entry.kind == "checkout" and set(entry.stack) & set(env.state.layers):
                layers.forget(entry.key)
        return note

    def _accept(self, env: Environment, changed: set[str]) -> str:
        """Most of the layer is still good, and there is no other copy of what git does not have."""
        with transaction.unmounted(env):
            holding = _steps_on(env, env.journal.read(), changed)
            writers = [each.step for each in env.journal.read() if each.own_layer in changed]
            note = (
                f"The files that git tracks are whole. From step {min(writers, default=0)} on, "
                f"{recovery.UNTRACKED} may be damaged: make them again."
            )
            recovery.restore_files(env, env.state.commit, note)
            _thin_out(env, holding)
        self._checksums.save({layer: self._changed[layer] for layer in changed})
        return note


def _steps_on(env: Environment, states: list[State], layers: set[str]) -> set[int]:
    with_bases = env.layers.with_bases
    return {each.step for each in states if layers and layers & with_bases(each.all_layers())}


def _unreadable_deltas(store: LayerStore, layer: str) -> Iterator[str]:
    """If a whole layer is missing, that is a fault of the environments that need it."""
    for path in deltas_in(str(store.path(layer))) if store.has([layer]) else ():
        try:
            Contents(source := str(store.path(layer) / path)).close()
        except Damaged:
            yield source
        except FileNotFoundError:
            continue


def _list_files(paths: list[bytes]) -> str:
    return f"{counted(len(paths), 'file')} ({one_line(', '.join(map(path_text, paths[:50])), 200)})"


def _is_stored(env: Environment) -> bool:
    try:
        env.journal.read_metadata()
        states = env.journal.read()
    except (Damaged, FileNotFoundError):
        return False
    # A recovery that could not finish has given up the layers of the last line.
    return not has_gaps(states) and states[-1].record == env.state.record


def _rewrite_journal(env: Environment) -> str:
    with transaction.between_commits(env):
        states = []
        with suppress(FileNotFoundError):
            states = [each for each in env.journal.read() if each.step < env.state.step]
        os.makedirs(env.resources.tools, exist_ok=True)
        whole = completed(env.history, env.metadata, states, env.state.record)
        transaction.rewrite_journal(env, [*whole[:-1], env.state])
        env.update_metadata()
    return "It was written again. Steps whose lines were lost cannot be forked or rewound to."


def _publish(env: Environment) -> str:
    with transaction.between_commits(env):
        transaction.publish(env)
    return "It was set from the journal."


def _thin_out(env: Environment, steps: set[int]) -> str:
    transaction.thin(env, lambda state: state.step not in steps)
    return "They can no longer be forked or rewound to. Their commits and records stay."


def _no_copy() -> str:
    raise Damaged(
        "the repository has no copy",
        hint="Take the work that you need, delete the project's environments, and run `hutch gc`.",
    )
