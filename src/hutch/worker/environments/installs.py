"""The results of `install`, which a project's environments share.

A result is stored under its whole tree. If the user's own code made it, it is also stored under the
files that `install_inputs` names. Before another tree gets it, the files that differ are compared
with what the result holds, since a list of inputs can be incomplete.
"""

import hashlib
import os
import posixpath
import stat
import time
from collections.abc import Collection, Iterator
from typing import NamedTuple

import msgspec
from msgspec import Struct

from hutch.core.config import Config
from hutch.core.paths import is_within
from hutch.core.patterns import Patterns
from hutch.core.scrubbing import MIN_DISTINCT_BYTES, distinct_finder
from hutch.worker.environments.caches import Build
from hutch.worker.environments.written_secrets import places_in
from hutch.worker.git.history import History
from hutch.worker.git.trees import FOLDER, Entry, Trees, join
from hutch.worker.images.host import ProgramsUsed
from hutch.worker.layers.store import LayerStore, Stack
from hutch.worker.layers.view import Found, View, changes_in, is_opaque

_MOST_KEPT = {"tree": 6, "inputs": 4}
"""For each project. They are counted apart, so that checks push out no result of the user's."""


class Installed(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What one run of `install` left."""

    tree: str
    ended_ns: int = 0
    layer: str | None = None
    services: dict[str, Stack] = {}
    caches: Stack = ()
    """The caches as it found them. It leaves out whatever they held already."""
    builds: list[Build] = []
    """Those that made these caches."""
    programs: ProgramsUsed | None = None
    used_source: list[bytes] = []
    """The tracked files and folders that it holds copies or bytecode of."""
    checkout: Stack = ()
    """Set if it changed the repository inside, and so fits only this checkout."""
    record: str | None = None
    """The records whose first step lists its files. None if it changed what git tracks."""
    is_private: bool = False
    """It held a secret, and nothing of it was kept."""

    @property
    def layers(self) -> Stack:
        data = (layer for stack in self.services.values() for layer in stack)
        return (*self.caches, *filter(None, [self.layer]), *data)


class Keys(NamedTuple):
    tree: str
    inputs: str | None


class Installs:
    def __init__(self, store: LayerStore, history: History, config: Config, commit: str) -> None:
        """`commit` is what the environment that is being made starts from."""
        self._store = store
        self._config = config
        self._project = history.project
        self._trees = history.store.trees
        self._top = config.workdir.strip("/")
        self.tree = self._trees.objects.tree_of(commit)

    def keys(self, circumstances: object) -> Keys:
        """`circumstances` is all but the source that `install` could depend on."""

        def key(kind: str, source: object) -> str:
            inputs = msgspec.json.encode((circumstances, source), order="deterministic")
            return f"install {self._project} {kind} {hashlib.sha256(inputs).hexdigest()}"

        patterns = Patterns(self._config.install_inputs)
        named = key("inputs", [*_matching(self._trees, self.tree, patterns)]) if patterns else None
        if not self._config.install:  # The result is only the data of services.
            named = key("inputs", [])
        return Keys(key("tree", self.tree), named)

    def recall(self, key: str) -> Installed | None:
        """The current lease holds its layers."""
        result = self._store.recall_details(key, Installed)
        is_held = result and self._store.recall(key) == result.layers
        return result if is_held else None

    def remember(self, key: str, result: Installed) -> set[str]:
        """Returns the layers of the results that had to make room."""
        store, kind = self._store, key.split()[2]
        prefix = f"install {self._project} {kind} "
        entries = [each for each in store.cache_entries() if each.key.startswith(prefix)]
        others = sorted((e for e in entries if e.key != key), key=lambda each: -each.last_used)
        store.remember(key, result.layers, result)
        for entry in others[_MOST_KEPT[kind] - 1 :]:
            store.forget(entry.key)
        return {layer for entry in entries for layer in entry.stack}

    def misfit(self, result: Installed, checkout: Stack) -> str | None:
        """Why this environment cannot have a result, if it cannot."""
        if result.checkout and result.checkout != checkout:
            return "it changes the repository in .git"
        if not self._trees.objects.has(result.tree):
            return "its earlier source is no longer known"
        used = set(result.used_source)
        for path, _, new in self._trees.changed_files(result.tree, self.tree):
            if is_among(path, used) or (
                result.layer and self._covers(result.layer, path, is_gone=not new)
            ):
                return f"its earlier result depends on {os.fsdecode(path)}, which differs"
        return None

    def has_same_rules(self, result: Installed) -> bool:
        """Whether git ignores here what it ignored where the result was made."""
        changed = self._trees.changed_files(result.tree, self.tree)
        return not any(each.path.endswith((b".gitignore", b".gitmodules")) for each in changed)

    def describe(self, result: Installed, below: Stack, checkout: Stack) -> Installed:
        """`result`, with what ties it to the source that it was made from."""
        result = msgspec.structs.replace(result, ended_ns=time.time_ns())
        if (layer := result.layer) is None:
            return result
        git = f"{self._top}/.git"
        changes = changes_in(self._store.path(layer), self._store.view(below))
        paths = {each.path for each in changes if not each.is_folder or each.kind == "deleted"}
        if any(is_within(it, git) and not is_within(it, f"{git}/hooks") for it in paths):
            result = msgspec.structs.replace(result, checkout=checkout)
        if not self._config.install_inputs:
            return result
        source = files_in(self._store.view(checkout), self._top)
        tracked = {path: found for path, found in source if not is_within(path, git)}
        used = used_source(self._config, tracked, self._store.view((layer,)), paths)
        return msgspec.structs.replace(result, used_source=sorted(used))

    def _covers(self, layer: str, path: bytes, *, is_gone: bool) -> bool:
        """Whether a layer would hide or replace a tracked path, or bring back a folder above it."""
        top = f"{self._store.path(layer)}/{self._top}"
        for folder in (b"", *_folders_above(path)):
            try:
                status = os.lstat(real := f"{top}/{os.fsdecode(folder)}".rstrip("/"))
            except (FileNotFoundError, NotADirectoryError):
                return False
            if not stat.S_ISDIR(status.st_mode) or is_opaque(real):
                return True
            if is_gone and folder and self._trees.find(self.tree, folder) is None:
                return True
        return os.path.lexists(f"{top}/{os.fsdecode(path)}")


def used_source(
    config: Config, tracked: dict[str, Found], written: View, paths: Collection[str]
) -> set[bytes]:
    """The tracked files and folders that `written` has copies or bytecode of, in its `paths`."""
    top, inputs = config.workdir.strip("/") + "/", Patterns(config.install_inputs)
    tracked, used = {path: it for path, it in tracked.items() if path not in paths}, set[str]()
    for path in copied(tracked, written):
        if not inputs.matches(name := path.removeprefix(top)):
            # A package that was copied would lack a module that is added beside it.
            used.add(posixpath.dirname(name) or name)
    for path in paths:
        folder, separator, name = path.rpartition("/__pycache__/")
        if separator and (module := f"{folder}/{name.partition('.')[0]}.py") in tracked:
            used.add(module.removeprefix(top))
    return set(map(os.fsencode, used))


def is_among(path: bytes, places: set[bytes]) -> bool:
    """Whether `places` has the path or a folder above it."""
    return not places.isdisjoint((path, *_folders_above(path)))


def files_in(view: View, folder: str = "") -> Iterator[tuple[str, Found]]:
    return (each for each in view.walk(folder) if stat.S_ISREG(each[1].status.st_mode))


def digest_of(file: Found) -> bytes:
    with file.open() as opened:
        return hashlib.file_digest(opened, "sha256").digest()


def copied(originals: dict[str, Found], view: View) -> set[str]:
    """The originals whose contents some file of `view` has. A blank line proves no copy."""
    sizes = {found.status.st_size for found in originals.values()} - {0, 1}
    candidates = [it for _, it in files_in(view) if it.status.st_size in sizes] if sizes else []
    sizes, digests = {it.status.st_size for it in candidates}, set(map(digest_of, candidates))
    return {
        path
        for path, found in originals.items()
        if found.status.st_size in sizes and digest_of(found) in digests
    }


def may_hold(view: View, secrets: Collection[bytes]) -> bool:
    """Whether any file or name has one of these values. A very short one cannot be told."""
    if not secrets:
        return False
    if any(len(each) < MIN_DISTINCT_BYTES for each in secrets):
        return True
    paths, finder = [path for path, _ in view.walk()], distinct_finder(secrets)
    if finder.is_in(os.fsencode("\0".join(paths))) or any(places_in(view, paths, secrets, ())):
        return True
    # That search leaves out libraries and large files, where only the plain value is looked for.
    overlap = max(map(len, secrets))
    for _, found in files_in(view):
        window = b""
        for chunk in found.chunks():
            window = window[-overlap:] + chunk
            if any(each in window for each in secrets):
                return True
    return False


def _matching(trees: Trees, tree: str, patterns: Patterns) -> Iterator[tuple[bytes, Entry]]:
    pending = [(b"", tree)]
    while pending:
        folder, oid = pending.pop()
        for name, entry in trees.entries(oid):
            if patterns.matches(path := join(folder, name)):
                yield path, entry
            elif entry.mode == FOLDER and patterns.reaches_into(path):
                pending.append((path, entry.oid))


def _folders_above(path: bytes) -> list[bytes]:
    """From the top down."""
    names = path.split(b"/")
    return [b"/".join(names[:count]) for count in range(1, len(names))]
