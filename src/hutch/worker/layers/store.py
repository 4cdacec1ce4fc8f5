"""The layer store: layers, drafts, the cache of built stacks, and leases.

A layer is a folder in overlayfs's own format, with `user.overlay.*` attributes. A stack lists
layers from the bottom up. A draft is a folder that is still being filled, and sealing turns it
into a layer.

A layer is kept while a root (an environment, an image or a cache entry) refers to it, while a
lease holds it, or while another layer has a delta that is based on it. As in containerd, a lease
covers the time between making or finding a layer and storing a reference to it.
"""

import hashlib
import logging
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

import msgspec

from hutch.errors import Damaged
from hutch.util.files import write_atomically
from hutch.worker.layers.deltas import Header, deltas_in
from hutch.worker.layers.inode_pool import InodePool
from hutch.worker.layers.view import View
from hutch.worker.layers.whole_copies import WholeCopies
from hutch.worker.system.disk import Size, empty_folder, remove_tree, tree_size

Stack = tuple[str, ...]
T = TypeVar("T")

_CLEANUP_DELAY = 0.02

log = logging.getLogger(__name__)

_current_lease: ContextVar[set[str] | None] = ContextVar("lease", default=None)


class CacheEntry(NamedTuple):
    key: str
    stack: Stack
    last_used: float
    """Decides which entries go first when the disk is short, and nothing else."""

    @property
    def kind(self) -> str:
        """Such as `setup` or `checkout`."""
        return self.key.partition(" ")[0]


class LayerStore:
    def __init__(self, state: Path, last_serial: int = 0) -> None:
        self.folder = state / "layers"
        self.scratch = state / "scratch"
        """Work in progress, on the layers' file system. Emptied at every start."""
        self._cache = state / "cache"
        self._entries: list[CacheEntry] | None = None
        self._cache_lock = threading.Lock()
        self._build_locks: WeakValueDictionary[str, threading.RLock] = WeakValueDictionary()
        self._lock = threading.Lock()
        self._sizes: dict[str, Size] = {}
        self._leases: dict[int, set[str]] = {}
        self._collecting = threading.Lock()
        self._spared: set[str] | None = None
        """During a collection: every layer that has been leased at any time since it began."""
        self._background = ThreadPoolExecutor(1)
        self.inode_pool = InodePool(self.scratch, self._background.submit)
        empty_folder(self.scratch)
        for folder in (self.folder, self.scratch, self._cache):
            folder.mkdir(exist_ok=True)
        self.whole_copies = WholeCopies(state / "whole")
        self.serial = max(newest_serial(self.folder), last_serial)

    # Reading layers

    def all(self) -> set[str]:
        return set(os.listdir(self.folder))

    def path(self, layer: str) -> Path:
        return self.folder / layer

    def has(self, stack: Iterable[str]) -> bool:
        return all(os.path.isdir(f"{self.folder}/{layer}") for layer in self.with_bases(stack))

    def with_bases(self, layers: Iterable[str]) -> set[str]:
        """These layers, and those without which their deltas cannot be read."""
        layers = set(layers)
        return layers.union(*(header.layers for header in self._headers(layers)))

    def _headers(self, layers: Iterable[str]) -> Iterator[Header]:
        for layer in layers:
            yield from filter(None, deltas_in(f"{self.folder}/{layer}").values())

    def size(self, layer: str) -> Size:
        if (size := self._sizes.get(layer)) is None:
            size = self._sizes[layer] = tree_size(self.path(layer))
        return size

    def view(self, stack: Iterable[str], *, cached: bool = False) -> View:
        folder = str(self.folder)
        return View([f"{folder}/{layer}" for layer in stack], cached=cached)

    # Making layers

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """An empty folder to fill and `seal`. It is removed if it was not sealed."""
        folder = self.make_draft()
        try:
            yield folder
        finally:
            remove_tree(folder)

    def make_draft(self) -> Path:
        return self.inode_pool.folder()

    def discard(self, draft: Path) -> None:
        """Remove a draft in the background."""
        self.later(lambda: remove_tree(draft))

    def seal(self, draft: Path) -> str:
        """Turn a draft into a layer, without copying. The current lease holds it."""
        with self._lock:
            # Short, because the options of a mount must fit in one page.
            layer = f"{self.serial + 1:x}-{os.urandom(2).hex()}"
            os.rename(draft, f"{self.folder}/{layer}")
            self.serial += 1
            self._add_to_lease((layer,))
        return layer

    # The cache

    def remember(self, key: str, stack: Stack, details: object = None) -> None:
        """Cache a stack under a key that names everything it was made from."""
        entry = {"key": key, "stack": stack, "details": details}
        with self._changing_cache():
            write_atomically(self._entry(key), msgspec.json.encode(entry))

    def recall_details(self, key: str, kind: type[T]) -> T | None:
        """What was remembered along with a stack."""
        try:
            entry = msgspec.json.decode(self._entry(key).read_bytes())
            return msgspec.convert(entry.get("details"), kind)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def recall(self, key: str) -> Stack | None:
        """A cached stack, unless it has been collected. The current lease holds it."""
        try:
            stack = tuple(msgspec.json.decode(self._entry(key).read_bytes())["stack"])
            with self._changing_cache():
                os.utime(self._entry(key))
        except (FileNotFoundError, msgspec.DecodeError):
            return None
        return stack if self.retain(stack) else None

    def forget(self, key: str) -> None:
        with self._changing_cache():
            self._entry(key).unlink(missing_ok=True)

    def building(self, key: str) -> threading.RLock:
        """Held while a key's stack is made, so that it is made once."""
        with self._lock:
            return self._build_locks.setdefault(key, threading.RLock())

    def cache_entries(self) -> list[CacheEntry]:
        with self._cache_lock:
            if self._entries is None:
                self._entries = self._read_entries()
            return list(self._entries)

    @contextmanager
    def _changing_cache(self) -> Iterator[None]:
        with self._cache_lock:
            self._entries = None
            yield

    def _read_entries(self) -> list[CacheEntry]:
        entries = []
        for path in self._cache.glob("[!.]*"):
            with suppress(FileNotFoundError, msgspec.DecodeError):
                entry = msgspec.json.decode(path.read_bytes())
                entries.append(CacheEntry(entry["key"], (*entry["stack"],), path.stat().st_mtime))
        return entries

    def _entry(self, key: str) -> Path:
        return self._cache / hashlib.sha256(key.encode()).hexdigest()[:32]

    # Leases and collection

    @contextmanager
    def lease(self) -> Iterator[None]:
        """Keep every layer that this thread seals, recalls or retains until the block ends.

        Leases nest, and a layer goes to the innermost one.
        """
        layers: set[str] = set()
        with self._lock:
            self._leases[id(layers)] = layers
        token = _current_lease.set(layers)
        try:
            yield
        finally:
            _current_lease.reset(token)
            with self._lock:
                del self._leases[id(layers)]

    def retain(self, layers: Iterable[str]) -> bool:
        """Add layers to the current lease. Returns whether all of them still exist."""
        layers = tuple(layers)
        with self._lock:
            self._add_to_lease(layers)
        return self.has(layers)

    def spare(self, find: Callable[[], Iterable[str]]) -> None:
        """For layers that a new root refers to, and an old one still does.

        Only a collection that is under way could miss both, so only then are they looked for.
        """
        if self._spared is not None:
            layers = tuple(find())
            with self._lock:
                self._add_to_lease(layers)

    def clear_lease(self) -> set[str]:
        """Empty the current lease, for work that has failed. Returns what it held."""
        lease = _current_lease.get() or set()
        with self._lock:
            held = set(lease)
            lease.clear()
        return held

    def leased(self) -> set[str]:
        with self._lock:
            return set().union(*self._leases.values())

    def collect(self, candidates: set[str], unreferenced: Callable[[set[str]], set[str]]) -> None:
        """Remove the candidates that no lease holds and that no root refers to.

        `unreferenced` returns those of the given layers that no root refers to. Calls go on while
        it looks, and one may store a reference that it misses. That call had a lease, so every
        layer that was leased at any time during the search is kept.
        """
        with self._collecting:
            try:
                with self._lock:
                    spared = self._spared = set().union(*self._leases.values())
                trash = self._discard_unneeded(unreferenced(self.with_bases(candidates)), spared)
            finally:
                self._spared = None
            for folder in trash:
                remove_tree(folder)

    def _discard_unneeded(self, unreferenced: set[str], spared: set[str]) -> list[Path]:
        if not unreferenced:
            return []
        # From the newest down, since a delta is always newer than its bases.
        oldest, needed, trash = min(map(serial_of, unreferenced)), set[str](), list[Path]()
        newer = {layer for layer in self.all() if serial_of(layer) > oldest}
        for layer in sorted(newer | unreferenced, key=serial_of, reverse=True):
            headers = list(self._headers([layer]))
            with self._lock:
                is_unneeded = layer in unreferenced and layer not in needed and layer not in spared
                if is_unneeded:
                    trash += self._move_to_scratch([layer])
            if is_unneeded and headers:
                self.whole_copies.discard([header.id for header in headers])
            elif not is_unneeded:
                needed.update(*(header.layers for header in headers))
        return trash

    def remove(self, layers: Iterable[str]) -> None:
        """Remove layers even if they are in use, as is right for damaged ones."""
        for folder in self._move_to_scratch(layers):
            remove_tree(folder)

    def _add_to_lease(self, layers: Stack) -> None:
        for holder in (_current_lease.get(), self._spared):
            if holder is not None:
                holder.update(layers)

    def _move_to_scratch(self, layers: Iterable[str]) -> list[Path]:
        """Renaming first means that a crash leaves no half of a layer. It needs no disk space."""
        moved = []
        for layer in layers:
            self._sizes.pop(layer, None)
            with suppress(FileNotFoundError):
                moved.append(self.path(layer).rename(self.scratch / layer))
        return moved

    # Background work

    def later(self, cleanup: Callable[[], object]) -> None:
        """Run a clean-up in the background, after those before it. A failure is logged."""

        def run(due: float) -> None:
            # Started at once, it would compete for the interpreter with the step that asked for it.
            time.sleep(max(0, due - time.monotonic()))
            try:
                cleanup()
            except Exception:
                log.exception("a background clean-up failed")

        self._background.submit(run, time.monotonic() + _CLEANUP_DELAY)

    def wait_for_cleanups(self) -> None:
        self._background.submit(lambda: None).result()


def missing_layer() -> Damaged:
    return Damaged("a layer of the environment is missing", hint="Run `hutch fsck --repair`.")


def serial_of(layer: str) -> int:
    """Layers are numbered as they are sealed, so one number says which have been synced."""
    try:
        return int(layer.partition("-")[0], 16)
    except ValueError:
        return 0


def newest_serial(folder: Path) -> int:
    return max(map(serial_of, os.listdir(folder)), default=0)
