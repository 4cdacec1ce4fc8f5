"""Comparing an environment's workspace with its commit."""

import hashlib
import os
import stat
from contextlib import suppress

from hutch.core.patterns import Patterns
from hutch.core.text import path_text
from hutch.errors import Damaged
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.journal import State
from hutch.worker.git.conversion import to_git
from hutch.worker.git.ignores import AttributeRules, Attributes, Ignores
from hutch.worker.git.lfs import digest_in
from hutch.worker.git.trees import FILE, FOLDER, LINK, PROGRAM, SUBMODULE, Entry, TreeEditor
from hutch.worker.layers.view import Found

# A file may have been checked out under attributes that have changed since.
_LENIENT: Attributes = {b"text": True, b"ident": True}
_LARGEST_CONVERTED = 256 << 20


class Workspace:
    def __init__(self, env: Environment, state: State, verified: set[tuple[str, Entry]]) -> None:
        """`verified` remembers files that were found right, since environments share most."""
        self._env, self._state, self._verified = env, state, verified
        self._store = store = env.history.store
        self._view = env.layers.view(state.layers)
        self._top = env.config.workdir.strip("/") + "/"
        self._tree = store.objects.tree_of(state.commit)
        self._attributes = AttributeRules(self._read)

    def differences(self) -> list[bytes]:
        """Files that are changed, gone, or back after a deletion, and that no record explains."""
        files = self._env.config.files
        shown = self._store.visible_trees.without_hidden(self._tree, files.hidden)
        paths = [
            path
            for path, entry in self._store.trees.files(b"", Entry(FOLDER, shown))
            if entry.mode != SUBMODULE and not self._matches(path, entry)
        ]
        deleted, left_out = self._recorded_paths()
        paths += filter(self._is_back, map(os.fsencode, deleted))
        included = Patterns(files.include)
        return sorted(p for p in paths if not included.matches(p) and path_text(p) not in left_out)

    def as_commit(self, differences: list[bytes]) -> str:
        """A commit that differs from the real one in those paths, to restore them from."""
        trees, objects = self._store.trees, self._store.objects
        editor = TreeEditor(trees, self._tree)
        for path in differences:
            is_extra = trees.find(self._tree, path) is None
            editor.set(path, Entry(FILE, objects.write(b"blob", b"")) if is_extra else None)
        return objects.write_commit(editor.write(), [], self._env.metadata.author, "As found")

    def _find(self, path: bytes) -> Found | None:
        return self._view.find(self._top + os.fsdecode(path))

    def _read(self, path: bytes) -> bytes:
        return self._view.read(self._top + os.fsdecode(path)) or b""

    def _matches(self, path: bytes, entry: Entry) -> bool:
        if (found := self._find(path)) is None:
            return False
        if (found.source, entry) not in self._verified:
            with suppress(Damaged, OSError, ValueError):
                if self._has_contents(path, found, entry):
                    self._verified.add((found.source, entry))
        return (found.source, entry) in self._verified

    def _has_contents(self, path: bytes, found: Found, entry: Entry) -> bool:
        objects, (_, status) = self._store.objects, found
        if entry.mode == LINK:
            return objects.name(b"blob", os.fsencode(os.readlink(found.source))) == entry.oid
        if not stat.S_ISREG(status.st_mode):
            return False
        if bool(status.st_mode & stat.S_IXUSR) != (entry.mode == PROGRAM):
            return False
        if objects.name_of_chunks(b"blob", status.st_size, found.chunks()) == entry.oid:
            return True
        if large := digest_in(stored := objects.read(entry.oid)):
            with found.open() as file:
                return hashlib.file_digest(file, "sha256").hexdigest() == large
        if status.st_size > _LARGEST_CONVERTED:
            return False
        data = to_git(self._read(path), self._attributes.of(path), lambda: stored)
        return to_git(data, _LENIENT, bytes) == to_git(stored, _LENIENT, bytes)

    def _is_back(self, path: bytes) -> bool:
        found = self._find(path)
        return (
            found is not None
            and stat.S_IFMT(found.status.st_mode) in (stat.S_IFREG, stat.S_IFLNK)
            and self._store.trees.find(self._tree, path) is None
            and not Ignores(self._read).covers(path)
        )

    def _recorded_paths(self) -> tuple[set[str], set[str]]:
        """The paths that steps deleted, and those that they left out of git."""
        deleted, left_out = set[str](), set[str]()
        for step in self._env.history.read_steps(self._state.record, range(self._state.step + 1)):
            deleted.update(file.path for file in step.files if file.change == "deleted")
            left_out.update(each.path for each in step.left_out)
            if any(each.unlisted for each in step.left_out):  # The rest are among these.
                left_out.update(f.path.removeprefix(f"/{self._top}") for f in step.other_files)
        return deleted, left_out
