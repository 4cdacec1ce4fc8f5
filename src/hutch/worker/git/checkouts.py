"""The layers that hold a commit's files. A new commit is a difference from the nearest one held."""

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
from hutch.worker.git.ignores import ATTRIBUTES_FILE
from hutch.worker.git.lfs import smudge_filter
from hutch.worker.git.private_git import write_private_git
from hutch.worker.git.store import Store
from hutch.worker.git.trees import SUBMODULE
from hutch.worker.layers.store import LayerStore, Stack
from hutch.worker.layers.view import make_opaque, make_whiteout
from hutch.worker.system.disk import write_atomically

_DEEPEST = 8
_MOST_HELD = 32
_MOST_COMPARED = 4
_LARGEST_DIFFERENCE = 20_000


class Checkout(NamedTuple):
    layers: Stack
    objects: Path
    """What the private .git borrows. It belongs at /.hutch/objects, read-only."""


class _Held(msgspec.Struct, frozen=True):
    key: str
    family: str
    """Names all that two checkouts must share for one to be built on the other."""
    shown: str
    """The tree of the files."""
    head: str
    depth: int


class Checkouts:
    def __init__(self, store: Store, layers: LayerStore) -> None:
        self._store = store
        self._layers = layers
        self._list = store.folder / "checkouts.json"
        self._lock = threading.Lock()

    def provide(
        self,
        base: Base,
        config: Config,
        author: Identity,
        owner: tuple[int, int],
        progress: Callable[[str], object],
    ) -> Checkout:
        store, hidden = self._store, config.files.hidden
        tree = store.objects.tree_of(base.start)
        family = _digest(store.folder.name, config.workdir, owner, hidden, self._lacking(base))
        key = "checkout " + _digest(family, base, author, store.excludes)
        with self._layers.building(key):
            if (stack := self._layers.recall(key)) is None:
                # An older checkout may show, under another name, a file that is hidden now.
                family = _digest(family, store.shaping.hidden(tree, hidden))
                head = self._head(base, tree, hidden, author)
                shown = self.shown(tree, hidden)
                nearest, below = self._nearest(family, shown)
                if nearest is None:
                    progress("Checking out the repository")
                with self._layers.draft() as layer:
                    workspace = layer / config.workdir.strip("/")
                    self._write_files(workspace, config, nearest, below, shown, head)
                    earlier = nearest.head if nearest else None
                    write_private_git(store, workspace / ".git", base, head, earlier, author)
                    if owner != (0, 0):
                        _hand_over(workspace, owner)
                    stack = (*below, self._layers.seal(layer))
                self._layers.remember(key, stack)
                self._hold(_Held(key, family, shown, head, len(stack)))
        store.note_offer_taken()
        return Checkout(stack, store.no_objects if hidden else store.base.objects)

    def shown(self, tree: str, hidden: tuple[str, ...]) -> str:
        """The tree of the files that an environment sees."""
        if (self._store.work.folder / "refs/submodule").exists():
            tree = self._store.shaping.with_submodules(tree)
        return self._store.shaping.without_hidden(tree, hidden)

    def write_difference(self, old: str | None, new: str, workspace: Path, index: Path) -> None:
        """Fill part of a layer with what turns one tree into another."""
        workspace.mkdir(parents=True, exist_ok=True)
        if old is None:
            self._git(workspace, index, "read-tree", "--reset", "-u", new)
            return
        # First, because git checks every path of the tree.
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
            self._git(
                workspace, index, "checkout-index", "-u", "-z", "--stdin", input=b"".join(paths)
            )

    def _write_files(
        self,
        workspace: Path,
        config: Config,
        nearest: _Held | None,
        below: Stack,
        shown: str,
        head: str,
    ) -> None:
        index = workspace / ".git/index"
        index.parent.mkdir(parents=True)
        if nearest:
            shutil.copy2(
                self._layers.path(below[-1]) / config.workdir.strip("/") / ".git/index", index
            )
        self.write_difference(nearest.shown if nearest else None, shown, workspace, index)
        if shown != self._store.objects.tree_of(head):
            self._git(workspace, index, "read-tree", "--reset", "-i", head)

    def _head(self, base: Base, tree: str, hidden: tuple[str, ...], author: Identity) -> str:
        """With hidden files, the history inside is one commit without them."""
        if not hidden:
            return base.start
        filtered = self._store.shaping.without_hidden(tree, hidden)
        message = f"The files of {base.start}"
        return self._store.objects.write_commit(filtered, [], author, message, when=0)

    def _lacking(self, base: Base) -> object:
        """The user may fetch a submodule or a large file later, and that is another checkout."""
        store = self._store
        if not (
            store.large_files.folder.exists() or (store.work.folder / "refs/submodule").exists()
        ):
            return None
        lacking = store.lacking(base.start)
        return sorted(lacking.submodules), sorted(lacking.large_files)

    def _nearest(self, family: str, shown: str) -> tuple[_Held | None, Stack]:
        best: tuple[_Held | None, Stack] = None, ()
        fewest = _LARGEST_DIFFERENCE
        usable = (
            (held, stack)
            for held in self._held()
            if held.family == family and held.depth < _DEEPEST
            if (stack := self._layers.recall(held.key))
            if self._store.objects.has(held.shown) and self._store.objects.has(held.head)
        )
        for held, stack in itertools.islice(usable, _MOST_COMPARED):
            changed = self._store.trees.changed_files(held.shown, shown)
            paths = [each.path for each in itertools.islice(changed, fewest)]
            # New attributes can change any file's line endings.
            if len(paths) < fewest and not any(path.endswith(ATTRIBUTES_FILE) for path in paths):
                best, fewest = (held, stack), len(paths)
        return best

    def _held(self) -> list[_Held]:
        try:
            return msgspec.json.decode(self._list.read_bytes(), type=list[_Held])
        except (FileNotFoundError, msgspec.DecodeError):
            return []

    def _hold(self, held: _Held) -> None:
        if held.depth < _DEEPEST:
            with self._lock:
                write_atomically(
                    self._list, msgspec.json.encode([held, *self._held()][:_MOST_HELD])
                )

    def _git(self, workspace: Path, index: Path, *args: str, input: bytes = b"") -> None:
        settings = ["-c", "checkout.workers=0"]
        if self._store.large_files.folder.exists():
            settings += [
                "-c",
                f"filter.lfs.smudge={smudge_filter(str(self._store.large_files.folder))}",
            ]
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


def _hand_over(workspace: Path, owner: tuple[int, int]) -> None:
    os.chown(workspace, *owner)
    for _, folders, files, descriptor in os.fwalk(workspace):
        for name in (*folders, *files):
            os.chown(name, *owner, dir_fd=descriptor, follow_symlinks=False)
