"""What `gc` and `du` do. `LayerStore` says which layers are safe to remove."""

import os
import shutil
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

from hutch.errors import Error
from hutch.wire.messages.maintenance import DiskUse
from hutch.worker.environments import transaction
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.journal import State
from hutch.worker.layers.store import CacheEntry
from hutch.worker.maintenance.checksums import Checksums
from hutch.worker.maintenance.histories import collect_history
from hutch.worker.runs.programs import Programs
from hutch.worker.system.disk import tree_size
from hutch.worker.worker import Worker

LIMIT_GB = 20
"""Past this, or when the disk is nearly full, the store gives up its caches."""
_LOW_DISK = 1 << 30
_RECENT_STEPS = 20
_CACHE_SECONDS = 30 * 24 * 3600

maintenance_lock = threading.RLock()
"""Collecting, packing and checking would each take the other's work for damage."""


def measure(worker: Worker) -> list[DiskUse]:
    store, counted = worker.layers, set[str]()

    def size_of(layers: Iterable[str]) -> int:
        counted.update(new := store.with_bases(layers) - counted)
        return sum(store.size(layer).bytes for layer in new)

    uses = [
        DiskUse("image", image.names[0] if image.names else image.id, size_of(held.layers))
        for image in worker.images.describe()
        if (held := worker.images.find(image.id))
    ]
    hosts = (layer for stack in worker.images.stacks() for layer in stack)
    uses.append(DiskUse("image", "host", size_of(hosts)))
    caches: dict[str, int] = {}
    for entry in store.cache_entries():
        caches[entry.kind] = caches.get(entry.kind, 0) + size_of(entry.stack)
    uses += [DiskUse("cache", name, size) for name, size in caches.items() if size]
    for env in sorted(worker.environments.all(), key=lambda env: env.metadata.created):
        size = size_of(env.held_layers()) + tree_size(env.folder).bytes
        uses.append(DiskUse("environment", env.id, size, env.project))
    for folder in (worker.state / "history").iterdir():
        uses.append(DiskUse("history", folder.name, tree_size(folder).bytes))
    uses.append(DiskUse("other", "unused layers", size_of(store.all())))
    for folder in worker.state.iterdir():
        if folder.is_dir() and folder.name not in ("layers", "environments", "history"):
            uses.append(DiskUse("other", folder.name, tree_size(folder).bytes))
    return sorted((use for use in uses if use.size), key=lambda use: -use.size)


def collect(worker: Worker, *, thin: bool) -> int:
    with maintenance_lock:
        before = _total(worker)
        # What frees disk space comes before what needs some.
        _evict(worker, _unused_entries(worker))
        _remove_orphans(worker)
        _remove_whole_copies(worker)
        Programs(worker.state).collect()
        for env in worker.environments.all() if thin else ():
            _thin(env, unasked=False)
        worker.layers.wait_for_cleanups()
        _evict(worker, _unused_entries(worker) if thin else [])
        for history in worker.histories.all():
            try:
                collect_history(worker, history, may_remove=True)
            except (Error, OSError):
                if not is_disk_low(worker):  # Packing takes room before it frees any.
                    raise
        with suppress(OSError):
            Checksums(worker.state, worker.layers).save({})
        return max(0, before - _total(worker))


def is_disk_low(worker: Worker) -> bool:
    disk = shutil.disk_usage(worker.state)
    return disk.free < min(_LOW_DISK, disk.total // 10)


def keep_within_limit(worker: Worker) -> None:
    """Give up first what is cheapest to lose: caches by age, then old steps.

    A cache that nothing has used for long goes however much room there is.
    """
    chosen = os.environ.get("HUTCH_STORE_GB")
    limit = float(chosen or LIMIT_GB) * (1 << 30)

    def is_over_limit(at_least: int = 0) -> bool:
        layers = sum(worker.layers.size(name).bytes for name in worker.layers.all())
        return layers > max(limit, at_least) or is_disk_low(worker)

    with maintenance_lock:
        _remove_orphans(worker)
        oldest = time.time() - _CACHE_SECONDS
        if any(entry.last_used < oldest for entry in worker.layers.cache_entries()) and (
            expired := [entry for entry in _unused_entries(worker) if entry.last_used < oldest]
        ):
            _evict(worker, expired)
            _collect_unused_histories(worker)
        if not is_over_limit():
            return
        for entry in _unused_entries(worker):
            _evict(worker, [entry])
            if not is_over_limit():
                return
        _collect_unused_histories(worker)
        for env in sorted(worker.environments.all(), key=lambda env: env.state.time):
            # A step cannot be built again, so it stays while the disk has plenty of room.
            if not is_over_limit(0 if chosen else shutil.disk_usage(worker.state).free):
                return
            _thin(env, unasked=True)
            worker.layers.wait_for_cleanups()


def is_kept(step: int, newest: int) -> bool:
    """Thinning keeps the recent steps, and ever fewer of the older ones."""
    spacing = 1 << ((newest - step) // _RECENT_STEPS).bit_length() * 2
    return step % spacing == 0


def _thin(env: Environment, *, unasked: bool) -> None:
    def keep(state: State) -> bool:
        return is_kept(state.step, env.state.step)

    with transaction.between_commits(env):
        if not env.is_deleted and any(s.layers and not keep(s) for s in env.journal.read()):
            transaction.thin(env, keep, unasked=unasked)


def _total(worker: Worker) -> int:
    return sum(use.size for use in measure(worker))


def _unused_entries(worker: Worker) -> list[CacheEntry]:
    """The cache's entries that no environment, image or lease holds, least recently used first."""
    store = worker.layers
    in_use = store.leased().union(worker.environments.held_layers(), *worker.images.stacks())
    unused = [e for e in store.cache_entries() if not (e.stack and in_use.issuperset(e.stack))]
    return sorted(unused, key=lambda entry: entry.last_used)


def _evict(worker: Worker, entries: list[CacheEntry]) -> None:
    for entry in entries:
        worker.layers.forget(entry.key)
    worker.environments.collect({layer for entry in entries for layer in entry.stack})


def _remove_whole_copies(worker: Worker) -> None:
    for env in worker.environments.all():
        if worker.layers.view(env.state.layers).deltas():
            env.resources.drop_spare()
    worker.layers.whole_copies.discard_unused()


def _remove_orphans(worker: Worker) -> None:
    """Layers that a crash or a failed call left behind."""
    if not worker.environments.unreadable:  # Their journals may refer to any layer.
        worker.environments.collect(worker.layers.all())


def _collect_unused_histories(worker: Worker) -> None:
    in_use = {env.history for env in worker.environments.all()}
    for history in set(worker.histories.all()) - in_use:
        with suppress(Error, OSError):
            collect_history(worker, history, may_remove=True)
