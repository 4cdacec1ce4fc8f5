"""`limits.disk`, and the disk that is kept free.

Quotas of the file system need the machine's root, so the worker measures.
"""

import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Literal

from hutch.core.records import EndedBy, StepKind
from hutch.core.text import size_text
from hutch.util.threads import start_thread
from hutch.worker.images.store import ImageStore
from hutch.worker.layers.store import LayerStore, Stack
from hutch.worker.sandbox.sandbox import Sandbox
from hutch.worker.system import process_tree
from hutch.worker.system.disk import tree_size
from hutch.worker.system.reserve import SLACK, Space

_MEASURING_SECONDS = 0.05
_MIN_POLL_SECONDS = 0.005
_FASTEST_WRITER = 4 << 30
"""In bytes a second."""
_ENTRY_BYTES = 1024
COMMANDS = StepKind.COMMAND, StepKind.BACKGROUND, StepKind.TERMINAL

Fate = Literal["kept", "dropped", "unrecorded"]
_SAID_OF_CHANGES: dict[Fate, str] = {
    "kept": ". What it had written by then is kept",
    "dropped": ", and its changes were not kept",
    "unrecorded": (
        ". Its changes are still there, but are not recorded, and are lost when the "
        "environment's processes end. Delete files before then"
    ),
}


def shared_layers(layers: LayerStore, images: ImageStore) -> set[str]:
    """The layers of images and of the cache, which belong to no one environment."""
    cached = (entry.stack for entry in layers.cache_entries())
    return set[str]().union(*cached, *images.stacks())


class DiskQuota:
    """It keeps a total for the layers of the journal, so that no step has to read that."""

    def __init__(self, limit: int | None, layers: LayerStore, images: ImageStore) -> None:
        self.limit = limit
        self._layers, self._images = layers, images
        self._recorded: set[str] | None = None
        self._recorded_bytes = 0
        self._lock = threading.RLock()

    def add(self, layers: set[str]) -> None:
        with self._lock:
            if self._recorded is not None:
                self._recorded_bytes += self._size(new := self._unrecorded(layers))
                self._recorded |= new

    def reset(self) -> None:
        with self._lock:
            self._recorded, self._recorded_bytes = None, 0

    def room(
        self, held: set[str], base: Stack = (), read_recorded: Callable[[], set[str]] | None = None
    ) -> int | None:
        """The bytes left to an environment that holds these layers beside the recorded ones."""
        if self.limit is None:
            return None
        shared = self.uncounted(base)
        with self._lock:
            if self._recorded is None and read_recorded:
                recorded, self._recorded = read_recorded(), set()
                self.add(recorded)
            used = self._recorded_bytes - self._size(shared & (self._recorded or set()))
            return self.limit - used - self._size(self._unrecorded(held) - shared)

    def uncounted(self, base: Stack) -> set[str]:
        """The shared layers, except those of `install`.

        The room must not depend on whether its result was reused, or is still cached.
        """
        cached = (each.stack for each in self._layers.cache_entries() if each.kind != "install")
        return set(base).union(*cached, *self._images.stacks())

    def _unrecorded(self, layers: set[str]) -> set[str]:
        recorded = self._recorded or set()
        return self._layers.with_bases(layers - recorded) - recorded

    def _size(self, layers: set[str]) -> int:
        return sum(self._layers.size(layer).bytes for layer in layers)


class DiskUse:
    """What an environment's mounts, with those of its services, have written since a step."""

    def __init__(self) -> None:
        self._room = 0
        self._recorded: dict[Sandbox, int] = {}
        self._written: dict[Sandbox, int] = {}
        self._lock = threading.Lock()

    @property
    def is_counting(self) -> bool:
        return bool(self._recorded)

    def add(self, sandbox: Sandbox, room: int) -> None:
        with self._lock:
            self._room, self._recorded[sandbox], self._written[sandbox] = room, 0, 0

    def remove(self, sandbox: Sandbox) -> None:
        with self._lock:
            del self._recorded[sandbox], self._written[sandbox]

    def restart(self, room: int) -> None:
        sizes = {each: written(each, frozen=False) for each in self._open()}
        with self._lock:
            self._room = room
            for each in sizes.keys() & self._recorded.keys():
                self._recorded[each] = self._written[each] = sizes[each]

    def unrecorded(self, *, beside: Sandbox | None) -> int:
        with self._lock:
            return sum(self._growth(each) for each in self._open() if each is not beside)

    def update(self, sandbox: Sandbox, size: int) -> tuple[int, bool]:
        """Returns the room that all have left, and whether this mount is taking it."""
        with self._lock:
            if sandbox not in self._written:
                return 0, False
            before, self._written[sandbox] = self._written[sandbox], size
            # A log that gains a line must not end a service because another has filled the room.
            is_taking = size > before and self._growth(sandbox) > SLACK // 8
            return max(self._room, 0) + SLACK - sum(map(self._growth, self._open())), is_taking

    def _open(self) -> list[Sandbox]:
        return [each for each in list(self._recorded) if each.is_open]

    def _growth(self, sandbox: Sandbox) -> int:
        return max(0, self._written[sandbox] - self._recorded[sandbox])


def enforce(sandbox: Sandbox, room: int, together: DiskUse) -> None:
    """Until the sandbox closes, kill its commands once they have written more than `room`.

    They are killed too if they go on writing when the mounts `together` have no room left.

    Measuring is slow where there are many files. Meanwhile, the disk's free space shows when the
    room could be used up, and the commands are then stopped while they are measured.
    """
    left, free, last_size = room + SLACK, shutil.disk_usage(sandbox.disk).free, 0

    def measure(*, frozen: bool) -> None:
        nonlocal left, free, last_size
        before = shutil.disk_usage(sandbox.disk).free
        if sandbox.jobs:
            size = written(sandbox, frozen=frozen)
            if not frozen and size - last_size > max(left, SLACK // 8):
                size = written(sandbox, frozen=True)  # A file that moved may have counted twice.
            last_size = size
            own, (shared, is_taking) = room + SLACK - size, together.update(sandbox, size)
            left, free = min(own, shared), before
            if own < 0 or (shared < 0 and is_taking):
                end_commands(sandbox)

    def measure_regularly() -> None:
        """Since what others free on the disk hides what the commands take."""
        while sandbox.is_open:
            began = time.monotonic()
            measure(frozen=False)
            time.sleep(max(_MEASURING_SECONDS, 4 * (time.monotonic() - began)))

    start_thread(measure_regularly)
    while sandbox.is_open:
        if (taken := free - shutil.disk_usage(sandbox.disk).free) > max(left, SLACK):
            measure(frozen=True)
        time.sleep(min(_MEASURING_SECONDS, seconds_to_write(left - taken)))
    together.remove(sandbox)


def written(sandbox: Sandbox, *, frozen: bool) -> int:
    with sandbox.frozen() if frozen else nullcontext():
        size = sandbox.uncounted_bytes()
        size += sum(tree_size(it).bytes - first for it, first in sandbox.other_folders.items())
        return size + _unlinked_size(sandbox)


def held_in(sandbox: Sandbox, paths: Sequence[str | Path]) -> int:
    """How much of a disk's reserve these paths take, measured while the commands are stopped."""
    with sandbox.frozen():
        copied = sandbox.overlay.copied_bytes if sandbox.upper in paths else 0
        return sum(map(_taken, paths)) - copied + _unlinked_size(sandbox)


def end_commands(sandbox: Sandbox) -> None:
    for job in sandbox.jobs:
        job.kill(EndedBy.DISK)


def seconds_to_write(size: int) -> float:
    return max(_MIN_POLL_SECONDS, size / _FASTEST_WRITER)


def takes_reserve(changes: Path, kind: StepKind) -> bool:
    """Whether these are a command's changes, and keeping them would leave too little free."""
    return kind in COMMANDS and Space.of(changes).is_low and _taken(changes) > SLACK


def note(limit: int | None, disk: Path, fate: Fate) -> str:
    """Without a `limit`, it was the reserve of the `disk` that ended the step."""
    lost = _SAID_OF_CHANGES[fate]
    if limit:
        return f"This went past the disk limit of {size_text(limit)}{lost}."
    reserve = size_text(Space.of(disk).reserve)
    return (
        f"This left the worker's disk with less than {reserve} free{lost}. "
        "`hutch gc` makes room, and the worker's HUTCH_MIN_FREE_GB sets how much must stay free."
    )


def _taken(path: str | Path) -> int:
    """Even an empty file takes an inode."""
    size, own = tree_size(path), 0
    with suppress(OSError):
        own = os.stat(path).st_blocks * 512  # A mount may be one file.
    return own + max(size.bytes, size.entries * _ENTRY_BYTES)


def _unlinked_size(sandbox: Sandbox) -> int:
    """The disk held by files that are open and have no name."""
    sizes = {}
    for path in _descriptors(sandbox.roots):
        with suppress(OSError):
            if (status := os.stat(path)).st_nlink == 0:
                sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())


def _descriptors(roots: list[int]) -> Iterator[str]:
    for pid in process_tree.tree(roots):
        with suppress(OSError):
            yield from (f"/proc/{pid}/fd/{name}" for name in os.listdir(f"/proc/{pid}/fd"))
