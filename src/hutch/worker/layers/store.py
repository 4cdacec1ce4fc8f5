"""Where layers live.

A layer is a folder in overlayfs's own format, with `user.overlay.*` attributes. A stack lists
layers from the bottom up.
"""

import hashlib
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakValueDictionary

import msgspec

from hutch.errors import Damaged
from hutch.worker.layers.inode_pool import InodePool
from hutch.worker.layers.view import View
from hutch.worker.system.disk import Size, remove_tree, tree_size, write_atomically

Stack = tuple[str, ...]

_CHORES_WAIT = 0.02


class LayerStore:
    def __init__(self, state: Path, last_serial: int = 0) -> None:
        self.folder = state / "layers"
        self.scratch = state / "scratch"
        """Work in progress, on the layers' file system. Emptied at every start."""
        self.cache = state / "cache"
        self._locks: WeakValueDictionary[str, threading.RLock] = WeakValueDictionary()
        self._lock = threading.Lock()
        self._sizes: dict[str, Size] = {}
        self._sweeper = ThreadPoolExecutor(1)
        self.blanks = InodePool(self.scratch, self.later)
        remove_tree(self.scratch)
        for folder in (self.folder, self.scratch, self.cache):
            folder.mkdir(exist_ok=True)
        self.serial = max(newest_serial(self.folder), last_serial)

    def path(self, layer: str) -> Path:
        return self.folder / layer

    def has(self, stack: Iterable[str]) -> bool:
        return all(os.path.isdir(self.path(layer)) for layer in stack)

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """An empty folder to fill and `seal`. It is removed if it was not sealed."""
        folder = self.make_draft()
        try:
            yield folder
        finally:
            remove_tree(folder)

    def make_draft(self) -> Path:
        return self.blanks.folder()

    def discard(self, draft: Path) -> None:
        """Remove a draft, but not while anybody waits."""
        self.later(lambda: remove_tree(draft))

    def later(self, chore: Callable[[], object]) -> None:
        def do(due: float) -> None:
            # Begun at once, it would take turns at the interpreter with the step that left it.
            time.sleep(max(0, due - time.monotonic()))
            chore()

        self._sweeper.submit(do, time.monotonic() + _CHORES_WAIT)

    def finish_chores(self) -> None:
        self._sweeper.submit(lambda: None).result()

    def size(self, layer: str) -> Size:
        if layer not in self._sizes:
            self._sizes[layer] = tree_size(self.path(layer))
        return self._sizes[layer]

    def remove(self, layers: Iterable[str]) -> None:
        doomed = []
        # Moved away first, so that a crash leaves no half of a layer. That takes no room.
        for layer in layers:
            self._sizes.pop(layer, None)
            with suppress(FileNotFoundError):
                doomed.append(self.path(layer).rename(self.scratch / layer))
        for folder in doomed:
            remove_tree(folder)

    def view(self, stack: Iterable[str], *, cached: bool = False) -> View:
        folder = str(self.folder)
        return View([f"{folder}/{layer}" for layer in stack], cached=cached)

    def remembered(self) -> dict[Path, tuple[str, Stack]]:
        """Each entry of the cache, with its key and its stack."""
        entries = {}
        for path in self.cache.glob("[!.]*"):
            with suppress(FileNotFoundError, msgspec.DecodeError):
                entry = msgspec.json.decode(path.read_bytes())
                entries[path] = entry["key"], tuple(entry["stack"])
        return entries

    def seal(self, folder: Path) -> str:
        """Turn a folder into a layer, without copying."""
        with self._lock:
            # Short, because the options of a mount must fit in one page.
            layer = f"{self.serial + 1:x}-{os.urandom(2).hex()}"
            os.rename(folder, f"{self.folder}/{layer}")
            self.serial += 1
        return layer

    def sealed_up_to(self, serial: int) -> set[str]:
        return {layer for layer in os.listdir(self.folder) if serial_of(layer) <= serial}

    def remember(self, key: str, stack: Stack) -> None:
        """Cache a stack under a key that names everything it was made from."""
        write_atomically(self._entry(key), msgspec.json.encode({"key": key, "stack": stack}))

    def recall(self, key: str) -> Stack | None:
        """A cached stack, unless it has been collected."""
        try:
            stack = tuple(msgspec.json.decode(self._entry(key).read_bytes())["stack"])
            os.utime(self._entry(key))
        except (FileNotFoundError, msgspec.DecodeError):
            return None
        return stack if self.has(stack) else None

    def forget(self, key: str) -> None:
        self._entry(key).unlink(missing_ok=True)

    def building(self, key: str) -> threading.RLock:
        """Held while a key's stack is made, so that it is made once."""
        with self._lock:
            return self._locks.setdefault(key, threading.RLock())

    def _entry(self, key: str) -> Path:
        return self.cache / hashlib.sha256(key.encode()).hexdigest()[:32]


def missing_layer() -> Damaged:
    return Damaged("a layer of the environment is missing", hint="Run `hutch fsck --repair`.")


def serial_of(layer: str) -> int:
    """Layers are numbered as they are sealed, so that one number tells which are on disk."""
    try:
        return int(layer.partition("-")[0], 16)
    except ValueError:
        return 0


def newest_serial(folder: Path) -> int:
    return max(map(serial_of, os.listdir(folder)), default=0)
