"""A project's branches and records: committing a step, recording it, and reading it back."""

import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from hutch.core.config import Config
from hutch.core.environments import Base, Identity
from hutch.core.patterns import Patterns
from hutch.core.record_format import STEP_FILE, decode_step, encode_step, folder_of, unreadable_step
from hutch.core.records import FileChange, Step
from hutch.core.text import path_text
from hutch.errors import Damaged, InvalidInput
from hutch.worker.git.checkouts import Checkout, Checkouts
from hutch.worker.git.staging import Committed, Staging, without_filled_folders
from hutch.worker.git.store import Store
from hutch.worker.git.trees import FILE, FOLDER, SUBMODULE, Entry, TreeEditor
from hutch.worker.git.upstream import Ancestry
from hutch.worker.layers.store import LayerStore
from hutch.worker.layers.view import Change, View
from hutch.worker.system.reserve import WriteGuard

_RECORD_AUTHOR = Identity("Hutch", "hutch@localhost")
_PROJECT_ID = re.compile(r"\w[\w.-]{0,127}", re.ASCII)


class History:
    """One project's branches and records. Safe to share between threads."""

    def __init__(self, folder: Path, layers: LayerStore) -> None:
        self.project = folder.name
        self.store = Store(folder, layers.inode_pool)
        self._objects, self._trees = self.store.objects, self.store.trees
        self._layers = layers
        self.checkouts = Checkouts(self.store, layers)

    def checkout(
        self,
        base: Base,
        config: Config,
        author: Identity,
        owner: tuple[int, int],
        progress: Callable[[str], object],
    ) -> Checkout:
        """The initial workspace. Environments with the same base and settings share it."""
        return self.checkouts.get_or_create(base, config, author, owner, progress)

    def commit(
        self,
        parent: str,
        before: View,
        after: View,
        changes: Iterable[Change],
        *,
        config: Config,
        author: Identity,
        message: str,
        secrets: Sequence[bytes] = (),
        extra_parents: Sequence[str] = (),
        tree_from: str | None = None,
        ancestry: Ancestry | None = None,
    ) -> Committed:
        """Commit what git would track of a step's changes. No ref moves.

        With `tree_from`, the changes go on top of that commit's tree instead of the parent's.
        An `ancestry` replaces the parents and that tree.
        """
        old = self._objects.tree_of(parent)
        start = self._objects.tree_of(tree_from) if tree_from else old
        if ancestry:
            parent, extra_parents, start = ancestry
        guard, what = WriteGuard(), "the commit of the step's changes"
        with self._objects.blob_writer() as write:

            def write_blob(data: bytes) -> str:
                guard.take(len(data), self._layers.folder, what)
                return write(data)

            def write_large_blob(oid: str, size: int, chunks: Iterable[bytes]) -> None:
                guarded = guard.chunks(chunks, self._layers.folder, what)
                self._objects.write_large_blob(oid, size, guarded)

            staging = Staging(
                self._trees,
                start,
                before,
                after,
                config,
                secrets,
                write_blob,
                write_large_blob,
                self.store.large_files,
                self.store.visible_trees.with_submodules,
            )
            new = staging.stage(changes)
        result = staging.result
        if tree_from:
            # What a merge writes is in its tree, whatever rules it breaks.
            result.left_out.clear()
        if new != old or extra_parents or ancestry:
            changed = self._trees.changed_files(old, new)
            if tree_from:
                hidden = Patterns(config.files.hidden)
                changed = (each for each in changed if not hidden.matches(each.path))
            result.list_tracked(changed)
            # One merge for each, so that the user's commits are always second parents.
            for parents in [[each] for each in extra_parents] or [[]]:
                parent = self._objects.write_commit(new, [parent, *parents], author, message)
            result.commit = parent
        return result

    def commit_rewind(
        self, parent: str, target: str, *, author: Identity, message: str
    ) -> Committed:
        """Commit the tree of `target` on top of `parent`."""
        old, new = self._objects.tree_of(parent), self._objects.tree_of(target)
        result = Committed()
        result.list_tracked(self._trees.changed_files(old, new))
        if self._last_sync(parent) != self._last_sync(target):
            # On top of a sync, the old tree would undo the user's own commits when it is merged.
            self.store.work.set_ref(f"refs/rewound/{parent}", parent)
            result.commit = self._objects.write_commit(new, [target], author, message)
        elif new != old:
            result.commit = self._objects.write_commit(new, [parent], author, message)
        return result

    def _last_sync(self, commit: str) -> str | None:
        """The newest merge on the way back to the user's own history."""
        while len(parents := self._objects.parents_of(commit)) == 1:
            if self.store.base.ref(f"refs/base/{commit}"):
                return None
            commit = parents[0]
        return commit if parents and not self.store.base.ref(f"refs/base/{commit}") else None

    def record(self, previous: str | None, step: Step, attachments: Mapping[str, bytes]) -> str:
        """Add a step to the records that end at `previous`. No ref moves."""
        editor = TreeEditor(self._trees, self._objects.tree_of(previous) if previous else None)
        for name, contents in {**attachments, STEP_FILE: encode_step(step)}.items():
            path = f"{folder_of(step.step)}/{name}".encode()
            editor.set(path, Entry(FILE, self._objects.write(b"blob", contents)))
        parents = [previous] if previous else []
        message = f"Step {step.step}: {step.kind}"
        return self._objects.write_commit(editor.write(), parents, _RECORD_AUTHOR, message)

    def publish(self, env: str, commit: str, record: str) -> None:
        """Point an environment's refs at its newest commit and record."""
        self.store.work.set_ref(f"refs/heads/{env}", commit)
        self.store.work.set_ref(f"refs/records/{env}", record)

    def delete_refs(self, env: str) -> None:
        for kind in ("heads", "records"):
            (self.store.work.folder / f"refs/{kind}/{env}").unlink(missing_ok=True)
        self.store.mark_garbage()

    def read_step(self, record: str, number: int) -> Step:
        try:
            data = self.read_attachment(record, number, STEP_FILE)
        except Damaged as error:
            raise Damaged(f"the record of step {number} is damaged", hint=error.hint) from None
        return decode_step(data, number)

    def read_steps(self, record: str, numbers: Iterable[int]) -> Iterator[Step]:
        """A record that cannot be read gives a placeholder of the kind `unreadable`."""
        for number in numbers:
            try:
                yield self.read_step(record, number)
            except Damaged as error:
                yield unreadable_step(number, error)

    def read_attachment(self, record: str, number: int, name: str) -> bytes | None:
        path = f"{folder_of(number)}/{name}".encode()
        entry = self._trees.find(self._objects.tree_of(record), path)
        return self._objects.read(entry.oid) if entry and entry.mode == FILE else None

    def other_files(
        self, step: Step, head: str, changes: Iterable[Change], workdir: str
    ) -> Iterator[FileChange]:
        """What `step.other_files` would list without its limit.

        `changes` are those of the step's layer, and `head` is the branch's commit after the step.
        """
        parent = self._objects.parents_of(head)[0] if step.commit else head
        before, after = self._objects.tree_of(parent), self._objects.tree_of(head)
        top, left_out = workdir.strip("/") + "/", {each.path for each in step.left_out}
        for change in without_filled_folders(changes):
            name = change.path.removeprefix(top)
            if name != change.path and path_text(name) not in left_out:
                is_deleted = change.kind == "deleted"
                tracked = self._trees.find(before if is_deleted else after, os.fsencode(name))
                if tracked and (is_deleted or tracked.mode != FOLDER):
                    continue
            yield FileChange(path_text(f"/{change.path}"), change.kind)

    def is_intact(self, commit: str) -> bool:
        """Whether a commit can be read, with all that it adds to its first parent."""
        try:
            parents = self._objects.parents_of(commit)
            if not (parents and self._objects.has(parents[0])):
                return True
            changed = self._trees.changed_files(*map(self._objects.tree_of, (parents[0], commit)))
            return all(
                self._objects.has(new.oid) for _, _, new in changed if new and new.mode != SUBMODULE
            )
        except Damaged:
            return False

    def restore(
        self, since: str, until: str, layer: Path, workdir: str, hidden: tuple[str, ...] = ()
    ) -> None:
        """Fill a draft layer with the difference of two commits."""
        old, new = (
            self.checkouts.visible_tree(self._objects.tree_of(c), hidden) for c in (since, until)
        )
        with self._layers.draft() as scratch:
            self.checkouts.write_difference(old, new, layer / workdir.strip("/"), scratch / "index")

    def changed_paths(
        self, since: str, until: str, hidden: tuple[str, ...]
    ) -> Iterator[tuple[str, bool]]:
        """Each visible file that differs, and whether `until` has it."""
        old, new = (
            self.checkouts.visible_tree(self._objects.tree_of(c), hidden) for c in (since, until)
        )
        for path, _, entry in self._trees.changed_files(old, new):
            yield os.fsdecode(path), entry is not None


class Histories:
    def __init__(self, folder: Path, layers: LayerStore) -> None:
        self._folder = folder
        self._layers = layers
        self._open: dict[str, History] = {}
        self._lock = threading.Lock()
        folder.mkdir(parents=True, exist_ok=True)

    def of(self, project: str) -> History:
        if not _PROJECT_ID.fullmatch(project):
            raise InvalidInput(f"{project!r} is not a project's id")
        with self._lock:
            if project not in self._open:
                self._open[project] = History(self._folder / project, self._layers)
            return self._open[project]

    def forget(self, project: str) -> None:
        """For a project whose folder is about to be removed."""
        with self._lock:
            history = self._open.pop(project, None)
        if history:
            history.store.objects.close()

    def all(self) -> list[History]:
        names = sorted(path.name for path in self._folder.iterdir())
        return [self.of(name) for name in names if _PROJECT_ID.fullmatch(name)]

    def close(self) -> None:
        for history in list(self._open.values()):
            history.store.objects.close()
