"""Opening the store, and recovering from lost layers and objects, as after a power cut."""

import logging
from contextlib import AbstractContextManager, suppress
from itertools import pairwise
from typing import NoReturn

from msgspec.structs import replace

from hutch.core.image_names import HOST
from hutch.core.records import Actor, Caller, StepKind
from hutch.errors import Damaged, Error
from hutch.wire.channel import Channel
from hutch.worker.environments import transaction
from hutch.worker.environments.builder import Builder
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.journal import Recipe, State
from hutch.worker.environments.lifecycle import add_built_recipe
from hutch.worker.environments.pending_step import Origin, PendingStep
from hutch.worker.environments.restore import restored
from hutch.worker.environments.transaction import Mode, Transaction, begin
from hutch.worker.layers.copier import merge
from hutch.worker.layers.store import Stack, serial_of
from hutch.worker.maintenance.journals import repair_journals
from hutch.worker.maintenance.migration import migrate
from hutch.worker.maintenance.objects import remove_damaged
from hutch.worker.maintenance.stamp import Stamp, last_synced
from hutch.worker.worker import Worker

UNTRACKED = "ignored files, files outside the workspace and the data of services"
_MAX_SYNC_SECONDS = 600
_TEMPORARY_FILES = (
    *(f"{folder}.*.[0-9a-f]*" for folder in ("", "cache/", "images/", "history/*/")),
    "environments/*/*/.*.[0-9a-f]*",
    "history/*/*.git/ref-*",
    "history/*/*.git/objects/pack/tmp_*",
)

log = logging.getLogger(__name__)


def open_store(worker: Worker, stamp: Stamp) -> None:
    """Load the environments, and bring back what a crash took."""
    _remove_temporary_files(worker)
    synced = _drop_unsynced(worker) if stamp.has_rebooted else None
    migrate(worker, stamp)
    repair_journals(worker)
    worker.environments.load()
    worker.scratch.remove_abandoned()
    for env in worker.environments.all():
        try:
            if not is_whole(env, env.state, with_history=stamp.has_rebooted):
                recover(env)
            elif synced is not None and _lost_its_last_lines(env, synced):
                _record(
                    env, f"The machine went down, and all after step {env.state.step} was lost."
                )
            transaction.publish(env)
        except (Error, OSError):
            log.exception("%s is left for `hutch fsck --repair`", env.id)


def _remove_temporary_files(worker: Worker) -> None:
    """Files that a killed worker had yet to rename. Call it before anything else writes."""
    for pattern in _TEMPORARY_FILES:
        for path in worker.state.glob(pattern):
            with suppress(OSError):
                path.unlink()


def _drop_unsynced(worker: Worker) -> float | None:
    """Remove what may have been cut short. If there were such layers, returns the last sync."""
    safe, synced = last_synced(worker.state), 0.0
    unsafe = [name for name in worker.layers.all() if serial_of(name) > safe]
    worker.layers.remove(unsafe)
    with suppress(FileNotFoundError):
        synced = (worker.state / "synced").stat().st_mtime
    for history in worker.histories.all():
        try:
            remove_damaged(history.store, synced - _MAX_SYNC_SECONDS)
        except (Error, OSError):
            log.exception("%s is left for `hutch fsck --repair`", history.project)
    return synced if unsafe else None


def _lost_its_last_lines(env: Environment, synced: float) -> bool:
    """A file's time reaches the disk well before its contents."""
    written = env.journal.steps_file.stat().st_mtime
    return written > max(synced, env.state.time.timestamp() + 1)


def is_whole(env: Environment, state: State, *, with_history: bool = True) -> bool:
    has_files = bool(state.layers) and env.layers.has(state.all_layers())
    return has_files and (not with_history or _is_in_git(env, state))


def recover(env: Environment, channel: Channel | None = None) -> str:
    """Take the last whole file system, and put git's newest files over it. Says what was lost.

    Base layers are built again only for a caller who waits on a `channel`.
    """
    with transaction.unmounted(env), _begin(env) as step:
        states, last, not_in_git = env.journal.read(), env.state.step, list[State]()
        while states and not _is_in_git(env, states[-1]):
            not_in_git.insert(0, states.pop())
        if not states:
            raise Damaged(f"the history of {env.id} is lost", hint="Delete the environment.")
        newest, notes = states[-1], step.record.notes
        if not_in_git and _can_commit_again(env, newest, not_in_git):
            return _commit_again(env, states, not_in_git, step)
        safe = next((each for each in reversed(states) if is_whole(env, each)), None)
        if safe is None or (channel and _lacks_only_base_layers(env, newest)):
            safe = _rebuilt(env, states, step.pending, channel)
        elif safe.step < newest.step:
            notes.append(f"Of {_span(safe.step, newest.step)}, {UNTRACKED} were lost.")
        if newest.step < last:
            notes.append(f"All of {_span(newest.step, last)} was lost.")
        notes.append(f"The files that git tracks are as after step {newest.step}.")
        onto = restored(env, safe, safe.commit, newest.commit)
        kept = [s if is_whole(env, s, with_history=False) else s.thinned() for s in states]
        transaction.rewrite_journal(env, kept, present=newest)
        return " ".join(step.commit(onto=onto).notes)


def _can_commit_again(env: Environment, newest: State, not_in_git: list[State]) -> bool:
    """Whether the steps that git has lost are still there as layers, each on top of the last."""
    try:
        env.gateway.require_access()  # Without its secrets, one could be committed.
    except Error:
        return False
    return all(is_whole(env, each, with_history=False) for each in (newest, *not_in_git)) and all(
        after.recipe == before.recipe and (after.own_layer or after.layers == before.layers)
        for before, after in pairwise([newest, *not_in_git])
    )


def _commit_again(
    env: Environment, states: list[State], not_in_git: list[State], step: Transaction
) -> str:
    store, span = env.layers, _span(states[-1].step, not_in_git[-1].step)
    note = f"Git lost {span}. All the files are kept, as the changes of this step."
    step.record.notes.append(note)
    onto = replace(states[-1], services=not_in_git[-1].services)
    store.retain(onto.all_layers())  # The journal is about to lose the lines that hold them.
    with store.draft() as changes:
        merge([store.path(each.own_layer) for each in not_in_git if each.own_layer], changes)
        transaction.rewrite_journal(env, states)
        return " ".join(step.commit(changes, onto=onto).notes)


def restore_files(env: Environment, found: str, note: str) -> None:
    """Make a step of putting the present commit's files in place of those of the commit `found`."""
    _record(env, note, restored(env, env.state, found, env.state.commit))


def _begin(env: Environment) -> AbstractContextManager[Transaction]:
    origin = Origin(Caller(Actor.USER, "Hutch"))
    return begin(env, Mode.UNCONDITIONAL, origin, StepKind.RECOVERY, "recover from lost data")


def _record(env: Environment, note: str, onto: State | None = None) -> None:
    with _begin(env) as step:
        step.record.notes.append(note)
        step.commit(onto=onto)


def _span(after: int, last: int) -> str:
    return f"step {last}" if after + 1 == last else f"steps {after + 1} to {last}"


def _is_in_git(env: Environment, state: State) -> bool:
    return env.history.is_intact(state.commit) and env.history.is_intact(state.record)


def _own_layers(env: Environment, state: State) -> Stack | None:
    """What the steps added to the base layers, if none of it is missing."""
    depth = env.metadata.recipes[state.recipe].base_depth
    own = state.layers[depth:]
    return own if len(state.layers) >= depth and env.layers.has(own) else None


def _lacks_only_base_layers(env: Environment, state: State) -> bool:
    return not env.layers.has(state.layers) and _own_layers(env, state) is not None


def _rebuilt(
    env: Environment, states: list[State], pending: PendingStep, channel: Channel | None
) -> State:
    if channel is None:
        raise Damaged(f"no file system of {env.id} is left", hint="Run `hutch fsck --repair`.")
    newest, store = states[-1], env.layers
    recipe = env.metadata.recipes[newest.recipe]
    if env.resources.host.images.find(recipe.image) is None:
        ask_for_image(recipe)
    if recipe.setup or env.config.install:
        env.gateway.require_access()
    builder = Builder(env.resources, env.history, env.metadata, recipe, pending, channel)
    base = builder.build_base(env.disk_room())
    usable = (each for each in reversed(states) if each.recipe == newest.recipe)
    if kept := next((each for each in usable if _own_layers(env, each) is not None), None):
        own = kept.layers[recipe.base_depth :]
        services = {name: stack for name, stack in kept.services.items() if store.has(stack)}
        state = replace(kept, layers=(*base, *own), services=services)
        pending.notes.append("The set-up and the checkout were built again.")
        if kept.step < newest.step:
            pending.notes.append(f"Of {_span(kept.step, newest.step)}, {UNTRACKED} were lost.")
        elif lost := sorted(kept.services.keys() - services.keys()):
            pending.notes.append(f"The data of {', '.join(lost)} was lost.")
    else:
        has_failed = env.metadata.install_failure is not None
        installed = builder.install(base, env.disk_room(), keep_failed=has_failed)
        env.update_metadata(installed_commit=None)
        layers = (*base, store.seal(installed)) if installed else base
        state = replace(newest.thinned(), layers=layers, commit=env.metadata.base.start)
        pending.notes.append(f"The file system was built again, without the steps' {UNTRACKED}.")
    return replace(state, recipe=add_built_recipe(env, builder))


def ask_for_image(recipe: Recipe) -> NoReturn:
    name = HOST if recipe.image.startswith(f"{HOST}:") else recipe.image_name or ""
    pull = f"hutch image pull {name}".strip()
    raise Damaged("the image is not held", hint=f"Run `{pull}`, then `hutch fsck --repair` again.")
