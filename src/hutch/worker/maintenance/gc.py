"""What `gc` and `du` do."""

import os
import shutil
import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from hutch.errors import Error
from hutch.wire.messages.maintenance import DiskUse
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.journal import State
from hutch.worker.git.history import History
from hutch.worker.maintenance.checksums import Checksums
from hutch.worker.runs import Programs
from hutch.worker.system.disk import tree_size
from hutch.worker.worker import Worker

LIMIT_GB = 20
"""Past this, or when the disk is nearly full, the store shrinks by itself."""
_LOW_DISK = 1 << 30
_RECENT_STEPS = 20
_DRAFT_SECONDS = 600
_DRAFTS = (
    ".*.[0-9]*",
    *(f"{folder}/.*.[0-9]*" for folder in ("cache", "images", "history/*", "environments/*/*")),
    "history/*/*.git/ref-*",
    "history/*/*.git/objects/pack/tmp_*",
)

one_at_a_time = threading.RLock()
"""Collecting, packing and checking would each take the other's work for damage."""


def measure(worker: Worker) -> list[DiskUse]:
    store, counted = worker.layers, set[str]()

    def size_of(layers: Iterable[str]) -> int:
        counted.update(new := set(layers) - counted)
        return sum(store.size(layer).bytes for layer in new)

    uses = [
        DiskUse("image", image.names[0] if image.names else image.id, size_of(held.layers))
        for image in worker.images.describe()
        if (held := worker.images.find(image.id))
    ]
    hosts = (layer for stack in worker.images.stacks() for layer in stack)
    uses.append(DiskUse("image", "host", size_of(hosts)))
    caches: dict[str, int] = {}
    for key, stack in store.remembered().values():
        caches[key.split()[0]] = caches.get(key.split()[0], 0) + size_of(stack)
    uses += [DiskUse("cache", name, size) for name, size in caches.items() if size]
    for env in sorted(worker.environments.all(), key=lambda env: env.facts.created):
        size = size_of(env.layers()) + tree_size(env.folder).bytes
        uses.append(DiskUse("environment", env.id, size, env.project))
    for folder in (worker.state / "history").iterdir():
        uses.append(DiskUse("history", folder.name, tree_size(folder).bytes))
    uses.append(DiskUse("other", "unused layers", size_of(os.listdir(store.folder))))
    for folder in worker.state.iterdir():
        if folder.is_dir() and folder.name not in ("layers", "environments", "history"):
            uses.append(DiskUse("other", folder.name, tree_size(folder).bytes))
    return sorted((use for use in uses if use.size), key=lambda use: -use.size)


def collect(worker: Worker, *, thin: bool) -> int:
    with one_at_a_time:
        before = _total(worker)
        # What frees room comes before what needs some.
        _evict(worker, _unused_entries(worker))
        _remove_orphans(worker)
        _remove_drafts(worker)
        Programs(worker.state).collect()
        for env in worker.environments.all() if thin else ():
            _thin(env)
        worker.layers.finish_chores()
        _evict(worker, _unused_entries(worker) if thin else [])
        for history in worker.histories.all():
            try:
                _collect_history(worker, history)
            except (Error, OSError):
                if not is_disk_low(worker):  # Packing takes room before it frees any.
                    raise
        with suppress(OSError):
            Checksums(worker.state, worker.layers).keep({})
        return max(0, before - _total(worker))


def is_disk_low(worker: Worker) -> bool:
    disk = shutil.disk_usage(worker.state)
    return disk.free < min(_LOW_DISK, disk.total // 10)


def keep_within_limit(worker: Worker) -> None:
    """Give up first what is cheapest to lose: caches by age, then old steps."""
    limit = float(os.environ.get("HUTCH_STORE_GB") or LIMIT_GB) * (1 << 30)

    def is_crowded() -> bool:
        layers = sum(worker.layers.size(name).bytes for name in os.listdir(worker.layers.folder))
        return layers > limit or is_disk_low(worker)

    with one_at_a_time:
        _remove_orphans(worker)
        if not is_crowded():
            return
        for entry in _unused_entries(worker):
            _evict(worker, [entry])
            if not is_crowded():
                return
        # Collecting a history holds up its project's steps, and these have none.
        in_use = {env.history for env in worker.environments.all()}
        for history in set(worker.histories.all()) - in_use:
            with suppress(Error, OSError):
                _collect_history(worker, history)
        for env in sorted(worker.environments.all(), key=lambda env: env.state.time):
            if not is_crowded():
                return
            _thin(env)
            worker.layers.finish_chores()


def is_kept(step: int, newest: int) -> bool:
    """Thinning keeps the recent steps, and ever fewer of the older ones."""
    spacing = 1 << ((newest - step) // _RECENT_STEPS).bit_length() * 2
    return step % spacing == 0


def _thin(env: Environment) -> None:
    def keep(state: State) -> bool:
        return is_kept(state.step, env.state.step)

    with env.lock:
        if not env.is_deleted and any(s.layers and not keep(s) for s in env.journal.read()):
            env.thin(keep)


def _total(worker: Worker) -> int:
    return sum(use.size for use in measure(worker))


def _unused_entries(worker: Worker) -> list[Path]:
    """The cache's entries whose top layer no environment or image has, oldest first."""
    in_use = worker.environments.needed_layers().union(*worker.images.stacks())
    entries = worker.layers.remembered().items()
    unused = [path for path, (_, stack) in entries if not in_use.issuperset(stack) or not stack]
    return sorted(unused, key=_last_used)


def _last_used(entry: Path) -> float:
    with suppress(FileNotFoundError):
        return entry.stat().st_mtime
    return 0


def _evict(worker: Worker, entries: list[Path]) -> None:
    remembered, freed = worker.layers.remembered(), set[str]()
    for entry in entries:
        if entry in remembered:
            key, stack = remembered[entry]
            with worker.layers.building(key):
                # A call that is under way may have recalled it, and have no state to show it yet.
                if _last_used(entry) < worker.oldest_work().began - 0.05:
                    worker.layers.forget(key)
                    freed.update(stack)
    worker.environments.release(freed)


def _remove_orphans(worker: Worker) -> None:
    """Layers that a crash or a failed call left behind."""
    if not worker.environments.unreadable:
        worker.environments.release(worker.layers.sealed_up_to(worker.oldest_work().serial))


def _remove_drafts(worker: Worker) -> None:
    """Small files that a killed worker had yet to rename."""
    for pattern in _DRAFTS:
        for path in worker.state.glob(pattern):
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < time.time() - _DRAFT_SECONDS:
                    path.unlink()


def _collect_history(worker: Worker, history: History) -> None:
    users = sorted(worker.environments.of(history.project), key=lambda env: env.facts.created)
    with ExitStack() as held:
        # In the order in which a fork takes them.
        for env in users:
            held.enter_context(env.lock)
        is_quiet = held.enter_context(worker.environments.closed_to_new())
        present = worker.environments.of(history.project)
        if is_quiet and set(present) <= set(users):
            for env in present:
                env.publish()  # Git keeps only what a ref leads to.
            _forget_strays(worker, history)
            history.collect()


def _forget_strays(worker: Worker, history: History) -> None:
    """The branch of an environment that was set aside lasts as long as its folder in lost/."""
    for ref in history.store.work.refs("refs/heads"):
        places = (worker.environments.folder, worker.state / "lost")
        if not any((place / history.project / ref.name).exists() for place in places):
            history.forget(ref.name)
