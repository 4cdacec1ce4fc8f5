"""The last part of a transaction: a finished step becomes a layer, a commit and a record."""

import errno
import os
import shutil
import signal
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from hutch.core.editors import is_editors_own
from hutch.core.last_words import words_in
from hutch.core.records import EndedBy, LeftOutReason, Step, StepKind
from hutch.core.text import one_line, path_text
from hutch.errors import Error, InvalidInput
from hutch.wire.messages.git import OpenConflicts
from hutch.worker.environments import quota
from hutch.worker.environments.disks import mount_note
from hutch.worker.environments.included_secrets import changed_secrets, included_secrets
from hutch.worker.environments.journal import Journal, Metadata, SecretPlace, Snapshot, State
from hutch.worker.environments.pending_step import PendingStep
from hutch.worker.environments.read_only import undo_violations
from hutch.worker.environments.resources import Resources
from hutch.worker.environments.services import Services
from hutch.worker.environments.written_secrets import places_in
from hutch.worker.git.clone import Clone
from hutch.worker.git.conflicts import may_conflict, open_conflicts
from hutch.worker.git.history import History
from hutch.worker.git.staging import Committed
from hutch.worker.git.upstream import follow_head
from hutch.worker.layers.compaction import Compactor
from hutch.worker.layers.shrinking import real_changes, shrink
from hutch.worker.layers.view import Change
from hutch.worker.system.disk import remove_tree, tree_size
from hutch.worker.system.reserve import SLACK

_NEARLY_FULL = 16 << 20
"""A file system refuses a large write while it still has a little room."""
_ALWAYS_NOTICED = (StepKind.MESSAGE, StepKind.REWIND, StepKind.RECOVERY)
_WRITES_FILES = (
    *(StepKind.COMMAND, StepKind.BACKGROUND, StepKind.TERMINAL),
    *(StepKind.WRITE, StepKind.EDIT, StepKind.COPY),
)
_NEVER_NOTICED = (StepKind.CREATE, StepKind.FORK)


class StepWriter:
    def __init__(
        self, journal: Journal, history: History, resources: Resources, services: Services
    ) -> None:
        self._journal = journal
        self._history = history
        self._resources = resources
        self._services = services
        self._layers = resources.host.layers
        self.compactor = Compactor(self._layers)

    def write(
        self,
        pending: PendingStep,
        changes: Path | None,
        *,
        metadata: Metadata,
        onto: Snapshot,
        previous: State | None,
        room: int | None,
        update_metadata: Callable[..., None],
        may_overdraw: Callable[[Path, int], bool] | None = None,
    ) -> State:
        """Write a step whole or not at all, and return the state after it.

        `changes` is a draft to put on top of `onto`, and is dropped if it is larger than `room`,
        unless `may_overdraw`, which is given both, says otherwise.
        `previous` is the state whose records this step continues.
        `update_metadata` stores what the step shows about secrets, before the step exists.
        """
        pending.stop_clock()
        has_captured = changes is not None
        try:
            if changes and pending.record.exit_code:
                _refuse_if_disk_is_full(changes)
            # What `install` wrote is cached, and must not depend on the layers below it.
            below = onto if previous and pending.may_shrink else None
            changes = self._within_quota(pending, changes, metadata, room, below, may_overdraw)
            own_layer = None
            if shared := pending.shared_layer:
                if pending.is_staged:
                    onto = replace(onto, layers=(*onto.layers, shared))
                else:
                    folder = self._layers.path(shared)
                    onto = self._seal(pending, folder, metadata, onto, update_metadata)
                own_layer = shared
            elif changes or pending.extra_parents:
                draft = changes or self._layers.make_draft()
                onto = self._seal(pending, draft, metadata, onto, update_metadata)
                own_layer = onto.layers[-1]
            services = self._services.snapshot(onto.services)
            services = self._resources.docker.snapshot(services, room, pending.notes.append)
            record = self._write_record(pending, previous)
            state = State(
                commit=onto.commit,
                layers=onto.layers,
                services=services,
                recipe=onto.recipe,
                shell=onto.shell,
                has_conflicts=onto.has_conflicts,
                step=pending.record.step,
                time=datetime.now(UTC),
                record=record,
                own_layer=own_layer,
                call_id=pending.call_id,
                words=words_in(pending.record),
                has_notice=pending.caller.is_person and _needs_notice(pending.record),
            )
            self._journal.append(state)
            self._resources.docker.note_recorded()
        except BaseException:
            if has_captured:
                self._resources.undo_capture()
            raise
        return state

    def _within_quota(
        self,
        pending: PendingStep,
        changes: Path | None,
        metadata: Metadata,
        room: int | None,
        below: Snapshot | None,
        may_overdraw: Callable[[Path, int], bool] | None,
    ) -> Path | None:
        """The changes, unless they are too large. They are first shrunk against what is `below`."""
        limit = metadata.config.limits.disk
        takes_reserve = changes and quota.takes_reserve(changes, pending.record.kind)
        if changes and below and not takes_reserve:
            depth = metadata.recipes[below.recipe].base_depth
            changes = shrink(self._layers, changes, below.layers, depth, has_limit=room is not None)
        is_over = False
        if changes and room is not None and tree_size(changes).bytes > room + SLACK:
            is_over = not (may_overdraw and may_overdraw(changes, room))
        fate: quota.Fate = "kept" if changes else "dropped"
        was_ended = pending.record.ended_by == EndedBy.DISK
        mounts = self._resources.writable_mounts if pending.record.kind in quota.COMMANDS else ()
        if of_mount := mount_note(mounts, was_ended=was_ended):
            pending.notes.insert(0, of_mount)
        if changes and (is_over or takes_reserve):
            limit = limit if is_over else None
            pending.record.ended_by = EndedBy.DISK
            if pending.record.exit_code == 0:  # It ended before it could be killed.
                pending.record.exit_code = 128 + signal.SIGKILL
            self._layers.discard(changes)
            self._resources.undo_capture()
            changes, fate = None, "unrecorded" if self._resources.is_in_use else "dropped"
        elif of_mount:
            return changes
        if pending.record.ended_by == EndedBy.DISK:
            pending.notes.insert(0, quota.note(limit, self._layers.folder, fate))
        return changes

    def _seal(
        self,
        pending: PendingStep,
        changes: Path,
        metadata: Metadata,
        onto: Snapshot,
        update_metadata: Callable[..., None],
    ) -> Snapshot:
        """`onto` with a draft of changes as its top layer, and committed. The draft is used up."""
        store, scrubber = self._layers, self._resources.gateway.policy.scrubber
        recipe, config = metadata.recipes[onto.recipe], metadata.config
        try:
            before = store.view(onto.layers, cached=True)
            is_sync = pending.record.kind == StepKind.SYNC
            is_checked = is_sync or pending.shared_layer
            if not is_checked and (paths := undo_violations(changes, before, config)):
                names = one_line(", ".join(map(path_text, paths)), 300)
                pending.undone = names
                pending.notes.append(f"Changes to read-only paths were undone: {names}.")
            layer = pending.shared_layer or store.seal(changes)
            changes = store.path(layer)
            stack = (*self.compactor.shortened(onto.layers, recipe.base_depth), layer)
            clone = partial(
                Clone,
                self._history.store,
                store,
                base_depth=recipe.base_depth,
                base=metadata.base,
                config=config,
                mounted=metadata.objects,
            )
            new = clone(stack)
            touches_git = os.path.lexists(f"{changes}/{new.git.folder}")
            changed: Iterable[Change] = real_changes(changes, before)
            written, included = list[str](), metadata.included_secrets or {}
            if config.files.include or config.secrets:
                changed = list(changed)
                written = [it.path for it in changed if it.kind != "deleted" and not it.is_folder]
            if config.files.include:
                is_tracked = partial(self._is_tracked, pending.tree_from or onto.commit)
                found = changed_secrets(store.view((layer,)), config, written, is_tracked)
                if found.keys() - included.keys():
                    if metadata.included_secrets is None:
                        included = included_secrets(before, config)
                    update_metadata(included_secrets=(included := found | included))
            committed = self._history.commit(
                onto.commit,
                before,
                new.git.view,
                changed,
                config=config,
                author=metadata.author,
                message=pending.commit_message(scrubber.including(included).text),
                secrets=scrubber.secrets(),
                extra_parents=pending.extra_parents,
                tree_from=pending.tree_from,
                ancestry=follow_head(onto.commit, clone(onto.layers), new)
                if touches_git and not is_sync
                else None,
            )
            if places := self._new_secret_places(layer, written, committed, metadata):
                update_metadata(secret_places=(*metadata.secret_places, *places))
            commit, has_conflicts = committed.commit or onto.commit, False
            if onto.has_conflicts or (touches_git and may_conflict(new, commit != onto.commit)):
                tree = self._history.store.objects.tree_of(commit)
                has_conflicts = open_conflicts(new, tree) != OpenConflicts()
        except BaseException as error:
            if not pending.shared_layer:
                store.discard(changes)
            if isinstance(error, OSError) and error.errno == errno.ENAMETOOLONG:
                raise InvalidInput(
                    "the step made a path of more than 4,000 bytes, "
                    "and none of its changes were kept"
                ) from None
            raise
        add_commit(pending.record, committed)
        return replace(onto, layers=stack, commit=commit, has_conflicts=has_conflicts)

    def _is_tracked(self, commit: str, path: str) -> bool:
        store = self._history.store
        return store.trees.find(store.objects.tree_of(commit), os.fsencode(path)) is not None

    def _new_secret_places(
        self, layer: str, paths: list[str], committed: Committed, metadata: Metadata
    ) -> list[SecretPlace]:
        if not paths:
            return []
        secrets, top = self._resources.gateway.policy.secrets, metadata.config.workdir.strip("/")
        left_out = {
            f"{top}/{it.path}" for it in committed.left_out if it.reason == LeftOutReason.SECRET
        }
        found = dict(places_in(self._layers.view((layer,)), paths, secrets.readable, left_out))
        secrets.written |= set(found.values())
        known = set(metadata.secret_places)
        return [place for place in found if place not in known]

    def _write_record(self, pending: PendingStep, previous: State | None) -> str:
        """Returns the commit of the records. No ref points to it yet."""
        policy = self._resources.gateway.policy
        step = pending.record
        step.step = previous.step + 1 if previous else 0
        if pending.takes_activity:
            activity = policy.activity.drain()
            step.network, step.queries = activity.network, activity.queries
            step.notes += activity.notes
            step.omitted |= activity.omitted
        pending.record = policy.scrubber.step(step)
        attachments = {name: policy.scrubber.record(it) for name, it in pending.attachments.items()}
        parent = previous.record if previous else None
        return self._history.record(parent, pending.record, attachments)


def add_commit(step: Step, committed: Committed) -> None:
    """Describe a commit in the record of the step that made it."""
    step.commit = committed.commit
    step.files, step.other_files = committed.files, committed.other_files
    step.left_out = committed.left_out
    step.omitted |= committed.omitted
    step.notes += committed.notes
    if step.kind in _WRITES_FILES:
        is_deliberate = step.kind in (StepKind.WRITE, StepKind.EDIT)
        if ignored := committed.ignored.summary(is_deliberate=is_deliberate):
            step.details["ignored"] = ignored


def _needs_notice(step: Step) -> bool:
    others = (each for each in step.other_files if not is_editors_own(each.path))
    has_changes = bool(step.files or any(others)) or step.kind in _ALWAYS_NOTICED
    return has_changes and step.kind not in _NEVER_NOTICED


def _refuse_if_disk_is_full(changes: Path) -> None:
    """A runaway command's layer would keep the disk full, even after a step removed its files."""
    free = shutil.disk_usage(changes).free
    if free < _NEARLY_FULL and tree_size(changes).bytes > free:
        remove_tree(changes)
        raise Error(
            "the worker's disk is full, and the command's changes were not kept",
            hint="Make room, then try again.",
        )
