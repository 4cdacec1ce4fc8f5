"""Layers that hold a commit's files. A new checkout is a diff on the nearest cached one."""

import hashlib
import itertools
import os
import shutil
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec

from hutch.core.config import Config
from hutch.core.environments import Base, Identity
from hutch.util.files import write_atomically
from hutch.worker.git.ignores import ATTRIBUTES_FILE
from hutch.worker.git.lfs import smudge_filter
from hutch.worker.git.origin import FilteredOrigin, origin_of
from hutch.worker.git.private_git import write_private_git, write_submodules
from hutch.worker.git.store import Store
from hutch.worker.git.trees import SUBMODULE
from hutch.worker.layers.store import LayerStore, Stack
from hutch.worker.layers.view import make_opaque, make_whiteout

_MOST_LAYERS = 8
_MOST_CACHED = 32
_MOST_COMPARED = 4
_LARGEST_DIFFERENCE = 20_000


class Checkout(NamedTuple):
    layers: Stack
    objects: Path
    """The alternate object folder of the private .git, to mount read-only at /.hutch/objects."""


class _CachedCheckout(msgspec.Struct, frozen=True, kw_only=True):
    key: str
    family: str
    """A digest of all that two checkouts must share for one to be built on the other."""
    tree: str = msgspec.field(name="shown")
    """The visible files."""
    head: str
    depth: int


class Checkouts:
    def __init__(self, store: Store, layers: LayerStore) -> None:
        self._store = store
        self._layers = layers
        self._cache_file = store.folder / "checkouts.json"
        self._lock = threading.Lock()

    def get_or_create(
        self,
        base: Base,
        config: Config,
        author: Identity,
        owner: tuple[int, int],
        progress: Callable[[str], object],
    ) -> Checkout:
        store, hidden = self._store, config.files.hidden
        tree = store.objects.tree_of(base.start)
        family = _digest(
            store.folder.name, config.workdir, owner, hidden, self._missing_uploads(base)
        )
        origin = origin_of(store, base, config, author)
        shared = origin.path.encode()
        if isinstance(origin, FilteredOrigin):
            origin.start()
        else:
            store.share(origin.shared, [base.commit])
            if base.dirty:
                store.share_submodules(origin.shared, base.dirty)
            shared += hashlib.sha256(origin.contents()).digest()
        key = "checkout " + _digest(family, base, author, store.excludes, shared)
        with self._layers.building(key):
            if (stack := self._layers.recall(key)) is None:
                # An older checkout may show, under another name, a file that is hidden now.
                family = _digest(family, store.visible_trees.hidden(tree, hidden))
                # No difference of files removes a submodule's repository, or adds one.
                family = _digest(family, self._submodule_paths(tree))
                if hidden:  # It will have the commit of the checkout below.
                    family = _digest(family, base.ref, bool(base.dirty))
                head = origin.root() if isinstance(origin, FilteredOrigin) else base.start
                visible = self.visible_tree(tree, hidden)
                nearest, below = self._nearest(family, visible)
                if nearest is None:
                    progress("Checking out the repository")
                with self._layers.draft() as layer:
                    workspace = layer / config.workdir.strip("/")
                    self._write_files(workspace, config, nearest, below, visible, head)
                    previous_head = nearest.head if nearest else None
                    git_folder = workspace / ".git"
                    kept = previous_head if hidden and not base.dirty else None
                    write_private_git(store, git_folder, base, config, head, kept, author)
                    if nearest and not kept:  # Its pack holds another's uncommitted work.
                        make_opaque(git_folder / "objects/pack")
                    if not hidden:
                        previous = previous_head and store.objects.tree_of(previous_head)
                        write_submodules(store, workspace, tree, previous, author)
                    if owner != (0, 0):
                        _chown_tree(workspace, owner)
                    stack = (*below, self._layers.seal(layer))
                self._layers.remember(key, stack)
                self._add_to_cache(
                    _CachedCheckout(
                        key=key, family=family, tree=visible, head=head, depth=len(stack)
                    )
                )
        store.release_upload_lease()
        return Checkout(stack, origin.shared.objects)

    def visible_tree(self, tree: str, hidden: tuple[str, ...]) -> str:
        """The tree of the files that an environment sees."""
        if self._store.has_submodules:
            tree = self._store.visible_trees.with_submodules(tree)
        return self._store.visible_trees.without_hidden(tree, hidden)

    def write_difference(self, old: str | None, new: str, workspace: Path, index: Path) -> None:
        """Fill part of a layer with what turns one tree into another."""
        workspace.mkdir(parents=True, exist_ok=True)
        if old is None:
            self._git(workspace, index, "read-tree", "--reset", "-u", new)
            return
        # This comes first because git rejects a tree with an unsafe path.
        self._git(workspace, index, "read-tree", "--reset", "-i", new)
        paths: list[bytes] = []
        for path, before, after in self._store.trees.differences(old, new):
            target = workspace / os.fsdecode(path)
            if after is None:
                target.parent.mkdir(parents=True, exist_ok=True)
                make_whiteout(target)
            elif after.mode == SUBMODULE and before and before.mode != SUBMODULE:
                target.mkdir(parents=True)
                make_opaque(target)
            else:
                paths += (each + b"\0" for each, _ in self._store.trees.files(path, after))
        if paths:
            checkout = ("checkout-index", "-u", "-z", "--stdin")
            self._git(workspace, index, *checkout, input=b"".join(paths))

    def write_update(
        self, old: str, new: str, hidden: tuple[str, ...], workspace: Path, index: Path
    ) -> None:
        """Write the visible files that differ, and make `index` that of the new tree."""
        self.write_difference(
            self.visible_tree(old, hidden), self.visible_tree(new, hidden), workspace, index
        )
        tracked = self._store.visible_trees.without_hidden(new, hidden)
        self._git(workspace, index, "read-tree", "--reset", "-i", tracked)

    def _submodule_paths(self, tree: str) -> list[bytes]:
        submodules = (
            self._store.visible_trees.submodules(tree) if self._store.has_submodules else ()
        )
        return [path for path, _, _ in submodules]

    def _write_files(
        self,
        workspace: Path,
        config: Config,
        nearest: _CachedCheckout | None,
        below: Stack,
        visible: str,
        head: str,
    ) -> None:
        index = workspace / ".git/index"
        index.parent.mkdir(parents=True)
        if nearest:
            shutil.copy2(
                self._layers.path(below[-1]) / config.workdir.strip("/") / ".git/index", index
            )
        self.write_difference(nearest.tree if nearest else None, visible, workspace, index)
        if visible != self._store.objects.tree_of(head):
            self._git(workspace, index, "read-tree", "--reset", "-i", head)

    def _missing_uploads(self, base: Base) -> object:
        """Part of the cache key: uploading a submodule or an LFS file changes the checkout."""
        store = self._store
        if not (store.large_files.folder.exists() or store.has_submodules):
            return None
        missing = store.missing_content(base.start)
        return sorted(missing.submodules), sorted(missing.large_files)

    def _nearest(self, family: str, visible: str) -> tuple[_CachedCheckout | None, Stack]:
        best: tuple[_CachedCheckout | None, Stack] = None, ()
        fewest = _LARGEST_DIFFERENCE
        usable = (
            (cached, stack)
            for cached in self._read_cache()
            if cached.family == family and cached.depth < _MOST_LAYERS
            if (stack := self._layers.recall(cached.key))
            if self._store.objects.has(cached.tree) and self._store.objects.has(cached.head)
        )
        for cached, stack in itertools.islice(usable, _MOST_COMPARED):
            changed = self._store.trees.changed_files(cached.tree, visible)
            paths = [each.path for each in itertools.islice(changed, fewest)]
            # New attributes can change any file's line endings.
            if len(paths) < fewest and not any(path.endswith(ATTRIBUTES_FILE) for path in paths):
                best, fewest = (cached, stack), len(paths)
        return best

    def _read_cache(self) -> list[_CachedCheckout]:
        try:
            return msgspec.json.decode(self._cache_file.read_bytes(), type=list[_CachedCheckout])
        except (FileNotFoundError, msgspec.DecodeError):
            return []

    def _add_to_cache(self, cached: _CachedCheckout) -> None:
        if cached.depth < _MOST_LAYERS:
            with self._lock:
                write_atomically(
                    self._cache_file,
                    msgspec.json.encode([cached, *self._read_cache()][:_MOST_CACHED]),
                )

    def _git(self, workspace: Path, index: Path, *args: str, input: bytes = b"") -> None:
        settings = ["-c", "checkout.workers=0"]
        if self._store.large_files.folder.exists():
            smudge = smudge_filter(str(self._store.large_files.folder))
            settings += ["-c", f"filter.lfs.smudge={smudge}"]
        variables = {
            "GIT_WORK_TREE": str(workspace),
            "GIT_INDEX_FILE": str(index),
            "TMPDIR": str(self._layers.scratch),
        }
        self._store.work.run(
            *settings, *args, input=input, variables=variables, cwd=workspace, umask=0o022
        )


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:32]


def _chown_tree(workspace: Path, owner: tuple[int, int]) -> None:
    os.chown(workspace, *owner)
    for _, folders, files, descriptor in os.fwalk(workspace):
        for name in (*folders, *files):
            os.chown(name, *owner, dir_fd=descriptor, follow_symlinks=False)
