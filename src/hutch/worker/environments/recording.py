"""Turning a finished step into a layer, a commit and a record."""

import errno
import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from hutch.core.text import one_line, path_text, size_text
from hutch.errors import Error, InvalidInput, Refused
from hutch.worker.environments import quota
from hutch.worker.environments.journal import State
from hutch.worker.environments.pending_step import PendingStep
from hutch.worker.environments.read_only import undo_violations
from hutch.worker.git.staging import Committed
from hutch.worker.layers.view import changes_in
from hutch.worker.system.disk import remove_tree, tree_size

if TYPE_CHECKING:
    from hutch.worker.environments.environment import Environment

_FULL = 16 << 20
"""A file system refuses a large write while it still has a little room."""


def store_step(
    env: "Environment", draft: PendingStep, changes: Path | None, onto: State | None
) -> State:
    """Write a step whole or not at all, and return the state after it."""
    draft.finish()
    if onto and onto.layers != env.state.layers and env.resources.machine:
        raise Refused(f"a terminal was opened in {env.id}", hint="Leave it and try again.")
    try:
        if changes and draft.record.exit_code:
            _refuse_if_filling(env, changes)
        changes = _within_quota(env, draft, changes)
        state = replace(onto or env.state, step=env.state.step, record=env.state.record, own=None)
        state = _seal(env, draft, changes, state)
        if onto is None or env.services:
            state = replace(state, services=env.services.snapshot())
        env.journal.append(state := _write_record(env, draft, state))
    except BaseException:
        if changes:
            env.resources.forget_capture()
        raise
    return state


def _refuse_if_filling(env: "Environment", changes: Path) -> None:
    """A runaway command's layer would keep the disk full, even after a step removed its files."""
    free = shutil.disk_usage(changes).free
    if free < _FULL and tree_size(changes).bytes > free:
        remove_tree(changes)
        raise Error(
            "the worker's disk is full, and the command's changes were not kept",
            hint="Make room, then try again.",
        )


def _within_quota(env: "Environment", draft: PendingStep, changes: Path | None) -> Path | None:
    if changes and not quota.fits(env, changes):
        draft.record.ended_by = "disk"
        env.worker.layers.discard(changes)
        env.resources.forget_capture()
        changes = None
    if draft.record.ended_by == "disk":
        limit = size_text(env.config.limits.disk or 0)
        lost = "" if changes else ", and its changes were not kept"
        draft.notes.insert(0, f"This went past the disk limit of {limit}{lost}.")
    return changes


def _seal(env: "Environment", draft: PendingStep, changes: Path | None, state: State) -> State:
    """`state` with a draft of changes as its top layer, and committed. The draft is used up."""
    if changes is None and not draft.extra_parents:
        return state
    store = env.worker.layers
    changes = changes or store.make_draft()
    try:
        before = store.view(state.layers, cached=True)
        if draft.record.kind != "sync" and (paths := undo_violations(changes, before, env.config)):
            names = one_line(", ".join(map(path_text, paths)), 300)
            draft.notes.append(f"Changes to read-only paths were undone: {names}.")
        own = store.seal(changes)
        changes = store.path(own)
        floor = env.facts.recipes[state.recipe].floor
        stack = (*env.compactor.shortened(state.layers, floor), own)
        committed = env.history.commit(
            state.commit,
            before,
            store.view(stack, cached=True),
            changes_in(changes, before),
            config=env.config,
            author=env.author,
            message=env.scrub(draft.message),
            secrets=env.guard.secrets(),
            extra_parents=draft.extra_parents,
            like=draft.like,
        )
    except BaseException as error:
        store.discard(changes)
        if isinstance(error, OSError) and error.errno == errno.ENAMETOOLONG:
            raise InvalidInput(
                "the step made a path of more than 4,000 bytes, and none of its changes were kept"
            ) from None
        raise
    describe(draft, committed)
    return replace(state, layers=stack, own=own, commit=committed.commit or state.commit)


def describe(draft: PendingStep, committed: Committed) -> None:
    step = draft.record
    step.commit = committed.commit
    step.files, step.other_files = committed.files, committed.other_files
    step.omitted |= committed.omitted
    step.notes += committed.notes


def _write_record(env: "Environment", draft: PendingStep, state: State) -> State:
    """`state` as the step after it, with its record. Nothing refers to it yet."""
    step, activity = draft.record, env.guard.drain()
    step.step = state.step + 1
    step.network, step.queries = activity.network, activity.queries
    step.notes += activity.notes
    step.omitted |= activity.omitted
    if env.guard.secrets():
        draft.record = step = env.scrub(step)
        draft.attachments = env.scrub(draft.attachments)
    changed = bool(step.files or step.other_files) or step.kind in ("message", "rewind", "recovery")
    return replace(
        state,
        step=step.step,
        time=datetime.now(UTC),
        record=env.history.record(state.record or None, step, draft.attachments),
        call=draft.call_id,
        news=draft.caller.is_person and changed and step.kind not in ("create", "fork"),
    )
