"""`limits.disk`. Quotas of the file system need the machine's root, so the worker measures."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from hutch.core.records import EndedBy
from hutch.worker.images.store import ImageStore
from hutch.worker.layers.store import LayerStore
from hutch.worker.sandbox.sandbox import Sandbox
from hutch.worker.system import process_tree
from hutch.worker.system.disk import tree_size

SLACK = 1 << 20
"""Past the limit there is this much room, so that a step which deletes files can be recorded."""
_MIN_POLL_SECONDS = 0.05


def shared_layers(layers: LayerStore, images: ImageStore) -> set[str]:
    """The layers of images and of the cache, which belong to no one environment."""
    cached = (entry.stack for entry in layers.cache_entries())
    return set[str]().union(*cached, *images.stacks())


@dataclass(frozen=True)
class DiskQuota:
    limit: int | None
    layers: LayerStore
    images: ImageStore

    def room(self, held: set[str]) -> int | None:
        """The bytes left to an environment that holds these layers. Shared ones do not count."""
        if self.limit is None:
            return None
        own = held - shared_layers(self.layers, self.images)
        return self.limit - sum(self.layers.size(layer).bytes for layer in own)


def enforce(sandbox: Sandbox, room: int) -> None:
    """Until the sandbox closes, kill its commands once they have written more than `room`."""
    while sandbox.is_open:
        began = time.monotonic()
        jobs = sandbox.jobs
        if jobs and tree_size(sandbox.upper).bytes + _unlinked_size(sandbox) > room + SLACK:
            for job in jobs:
                job.kill(EndedBy.DISK)
        time.sleep(max(_MIN_POLL_SECONDS, 4 * (time.monotonic() - began)))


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
