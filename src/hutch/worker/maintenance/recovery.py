"""Coming back from lost layers and objects, as after a power cut."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import TYPE_CHECKING, NoReturn

from msgspec.structs import replace

from hutch.core.image_names import HOST
from hutch.core.records import Caller
from hutch.errors import Damaged, Error, Refused
from hutch.wire.channel import Channel
from hutch.worker.environments.builder import Builder
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.journal import Recipe, State
from hutch.worker.environments.pending_step import PendingStep
from hutch.worker.environments.restore import restored
from hutch.worker.layers.copier import merge
from hutch.worker.layers.store import Stack, serial_of
from hutch.worker.maintenance.journals import mend_journals
from hutch.worker.maintenance.objects import remove_damaged
from hutch.worker.maintenance.stamp import last_safe

if TYPE_CHECKING:
    from hutch.worker.worker import Worker

UNTRACKED = "ignored files, files outside the workspace and the data of services"
_SYNC_TAKES_AT_MOST = 600

log = logging.getLogger(__name__)


def open_store(worker: "Worker") -> None:
    """Load the environments, and bring back what a crash took."""
    synced = _drop_unsynced(worker) if worker.stamp.has_rebooted else None
    mend_journals(worker)
    worker.environments.load()
    for env in worker.environments.all():
        try:
            if not is_whole(env, env.state, with_history=worker.stamp.has_rebooted):
                recover(env)
            elif synced is not None and _lost_its_last_lines(env, synced):
                _record(
                    env, f"The machine went down, and all after step {env.state.step} was lost."
                )
            env.publish()
        except (Error, OSError):
            log.exception("%s is left for `hutch fsck --repair`", env.id)


def _drop_unsynced(worker: "Worker") -> float | None:
    """Remove what may have been cut short. If there were such layers, returns the last sync."""
    safe, synced = last_safe(worker.state), 0.0
    unsafe = [name for name in os.listdir(worker.layers.folder) if serial_of(name) > safe]
    worker.layers.remove(unsafe)
    with suppress(FileNotFoundError):
        synced = (worker.state / "synced").stat().st_mtime
    for history in worker.histories.all():
        try:
            remove_damaged(history.store, synced - _SYNC_TAKES_AT_MOST)
        except (Error, OSError):
            log.exception("%s is left for `hutch fsck --repair`", history.project)
    return synced if unsafe else None


def _lost_its_last_lines(env: Environment, synced: float) -> bool:
    """A file's time reaches the disk well before its contents."""
    written = (env.folder / "steps.jsonl").stat().st_mtime
    return written > max(synced, env.state.time.timestamp() + 1)


def is_whole(env: Environment, state: State, *, with_history: bool = True) -> bool:
    has_files = bool(state.layers) and env.worker.layers.has(state.all_layers())
    return has_files and (not with_history or _is_in_git(env, state))


def require_idle(env: Environment) -> None:
    if env.jobs:
        raise Refused(
            f"something is running in {env.id}", hint=f"Run `hutch stop {env.id}`, and try again."
        )


@contextmanager
def unmounted(env: Environment) -> Iterator[None]:
    require_idle(env)  # Before the turn, which a command may hold for long.
    with env.turn, env.lock:
        require_idle(env)
        env.services.drop_all()
        env.resources.close()
        yield


def recover(env: Environment, channel: Channel | None = None) -> str:
    """Take the last whole file system, and git's newest files over it. Says what was lost.

    What lies under all steps is built again, but only for a caller who waits.
    """
    with unmounted(env):
        states, last, beyond = env.journal.read(), env.state.step, list[State]()
        while states and not _is_in_git(env, states[-1]):
            beyond.insert(0, states.pop())
        if not states:
            raise Damaged(f"the history of {env.id} is lost", hint="Delete the environment.")
        newest, draft = states[-1], _draft()
        if beyond and _can_commit_again(env, newest, beyond):
            return _commit_again(env, states, beyond, draft)
        safe = next((each for each in reversed(states) if is_whole(env, each)), None)
        if safe is None or (channel and _lacks_only_its_floor(env, newest)):
            safe = _rebuilt(env, states, draft, channel)
        elif safe.step < newest.step:
            draft.notes.append(f"Of {_span(safe.step, newest.step)}, {UNTRACKED} were lost.")
        if newest.step < last:
            draft.notes.append(f"All of {_span(newest.step, last)} was lost.")
        draft.notes.append(f"The files that git tracks are as after step {newest.step}.")
        onto = restored(env, safe, safe.commit, newest.commit)
        env.journal.rewrite(
            [each if is_whole(env, each, with_history=False) else each.thinned() for each in states]
        )
        env.state = newest
        env.record(draft, onto=onto)
        return " ".join(draft.notes)


def _can_commit_again(env: Environment, newest: State, beyond: list[State]) -> bool:
    """Whether the steps that git has lost are still there as layers, each on top of the last."""
    try:
        env.guard.require_access()  # Without its secrets, one could be committed.
    except Error:
        return False
    return all(is_whole(env, each, with_history=False) for each in (newest, *beyond)) and all(
        after.recipe == before.recipe and (after.own or after.layers == before.layers)
        for before, after in pairwise([newest, *beyond])
    )


def _commit_again(
    env: Environment, states: list[State], beyond: list[State], draft: PendingStep
) -> str:
    store, span = env.worker.layers, _span(states[-1].step, beyond[-1].step)
    draft.notes.append(f"Git lost {span}. All the files are kept, as the changes of this step.")
    with store.draft() as changes:
        merge([store.path(each.own) for each in beyond if each.own], changes)
        env.journal.rewrite(states)
        env.state = states[-1]
        env.record(draft, changes, onto=replace(env.state, services=beyond[-1].services))
    return " ".join(draft.notes)


def restore_files(env: Environment, found: str, note: str) -> None:
    """Make a step of putting the present commit's files in place of those of the commit `found`."""
    _record(env, note, restored(env, env.state, found, env.state.commit))


def _draft() -> PendingStep:
    return PendingStep("recovery", Caller("user", "Hutch"), "recover from lost data")


def _record(env: Environment, note: str, onto: State | None = None) -> None:
    draft = _draft()
    draft.notes.append(note)
    env.record(draft, onto=onto or env.state)


def _span(after: int, last: int) -> str:
    return f"step {last}" if after + 1 == last else f"steps {after + 1} to {last}"


def _is_in_git(env: Environment, state: State) -> bool:
    return env.history.holds(state.commit) and env.history.holds(state.record)


def _own_layers(env: Environment, state: State) -> Stack | None:
    """What the steps added to the floor, if that is all there."""
    floor = env.facts.recipes[state.recipe].floor
    own = state.layers[floor:]
    return own if len(state.layers) >= floor and env.worker.layers.has(own) else None


def _lacks_only_its_floor(env: Environment, state: State) -> bool:
    return not env.worker.layers.has(state.layers) and _own_layers(env, state) is not None


def _rebuilt(
    env: Environment, states: list[State], draft: PendingStep, channel: Channel | None
) -> State:
    if channel is None:
        raise Damaged(f"no file system of {env.id} is left", hint="Run `hutch fsck --repair`.")
    newest, store = states[-1], env.worker.layers
    recipe = env.facts.recipes[newest.recipe]
    if env.worker.images.find(recipe.image) is None:
        ask_for_image(recipe)
    if recipe.setup or env.config.install:
        env.guard.require_access()
    builder = Builder(env, recipe, draft, channel)
    floor = builder.floor(fresh=False, fills_caches=False)
    usable = (each for each in reversed(states) if each.recipe == newest.recipe)
    if kept := next((each for each in usable if _own_layers(env, each) is not None), None):
        own = kept.layers[recipe.floor :]
        services = {name: stack for name, stack in kept.services.items() if store.has(stack)}
        state = replace(kept, layers=(*floor, *own), services=services)
        draft.notes.append("The set-up and the checkout were built again.")
        if kept.step < newest.step:
            draft.notes.append(f"Of {_span(kept.step, newest.step)}, {UNTRACKED} were lost.")
        elif lost := sorted(kept.services.keys() - services.keys()):
            draft.notes.append(f"The data of {', '.join(lost)} was lost.")
    else:
        installed = builder.install(floor)
        layers = (*floor, store.seal(installed)) if installed else floor
        state = replace(newest.thinned(), layers=layers, commit=env.base.start)
        draft.notes.append(f"The file system was built again, without the steps' {UNTRACKED}.")
    return replace(state, recipe=env.add_recipe(replace(recipe, floor=len(floor))))


def ask_for_image(recipe: Recipe) -> NoReturn:
    name = HOST if recipe.image.startswith(f"{HOST}:") else recipe.image_name or ""
    pull = f"hutch image pull {name}".strip()
    raise Damaged("the image is not held", hint=f"Run `{pull}`, then `hutch fsck --repair` again.")
