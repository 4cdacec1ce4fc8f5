"""What a worker does by itself: it syncs, collects, packs history and takes checksums."""

import logging
import os
import time
from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary

from hutch.errors import Error
from hutch.util.threads import start_thread
from hutch.worker.git import repack
from hutch.worker.git.collection import may_have_garbage
from hutch.worker.git.history import History
from hutch.worker.maintenance import stamp
from hutch.worker.maintenance.checksums import Checksums
from hutch.worker.maintenance.gc import is_disk_low, keep_within_limit, maintenance_lock
from hutch.worker.maintenance.histories import collect_history
from hutch.worker.worker import Worker

ROUND_SECONDS = 30
MAX_LOOSE = 500
"""Up to this many loose objects in a project are not worth packing."""
_MAX_LOOSE_BYTES = 32 << 20
"""Unless they are this large: in a pack, the versions of a large file share what they can."""
_TOO_MANY_LOOSE = 20_000
"""From here on, packing no longer waits for a pause."""
_ROUNDS_FOR_GC = 4
_QUIET_SECONDS = 1.0
_REST_AFTER_COLLECTING = 50
"""Collecting a history copies what it keeps, so it then rests this many times as long."""

log = logging.getLogger(__name__)


def start_maintenance(worker: Worker) -> None:
    """Starts a thread for each task, so that a long one holds up no other."""
    tasks = _Tasks(worker)
    for task, rounds in (
        (lambda: stamp.sync(worker.state), 1),
        (tasks.collect, _ROUNDS_FOR_GC),
        (tasks.collect_histories, _ROUNDS_FOR_GC),
        (tasks.pack, 1),
        (tasks.take_checksums, 1),
    ):
        start_thread(tasks.repeat, task, rounds)


class _Tasks:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._seconds = float(os.environ.get("HUTCH_UPKEEP_SECONDS") or ROUND_SECONDS)
        self._collected: int | None = None
        self._checksummed: int | None = None
        self._packed: dict[History, set[str]] = {}
        self._rests_until: WeakKeyDictionary[History, float] = WeakKeyDictionary()

    def repeat(self, task: Callable[[], None], rounds: int) -> None:
        while not self._worker.stopping.wait(self._seconds * rounds):
            _attempt(task)

    def collect(self) -> None:
        serial = self._worker.layers.serial
        self._worker.layers.whole_copies.discard_unused(for_seconds=self._seconds * _ROUNDS_FOR_GC)
        # On a full disk no new layer can show that there is something to do.
        if serial != self._collected or is_disk_low(self._worker):
            keep_within_limit(self._worker)
            self._collected = serial

    def collect_histories(self) -> None:
        """Drop the git objects of deleted environments, and of uploads that nothing took up."""
        for history in self._worker.histories.all():
            if self._rests_until.get(history, 0) < time.monotonic() and may_have_garbage(
                history.store
            ):
                self._wait_for_quiet(self._seconds)
                with maintenance_lock:
                    began = time.monotonic()
                    _attempt(partial(collect_history, self._worker, history, may_remove=False))
                    took = time.monotonic() - began
                self._rests_until[history] = began + _REST_AFTER_COLLECTING * took

    def pack(self) -> None:
        tips: dict[History, set[str]] = {}
        for env in self._worker.environments.all():
            tips.setdefault(env.history, set()).update((env.state.commit, env.state.record))
        for history, newest in tips.items():
            if self._packed.get(history) != newest:
                _attempt(partial(self._pack, history, newest))

    def take_checksums(self) -> None:
        worker = self._worker
        if (serial := worker.layers.serial) != self._checksummed:
            checksums = Checksums(worker.state, worker.layers)
            taken = checksums.compute(self._wait_for_quiet)
            with maintenance_lock:
                checksums.save(taken)
            self._checksummed = serial

    def _pack(self, history: History, tips: set[str]) -> None:
        with maintenance_lock:  # A collection removes them.
            sizes = [os.path.getsize(path) for _, path in repack.loose_objects(history.store.work)]
        if (count := len(sizes)) > MAX_LOOSE or sum(sizes) > _MAX_LOOSE_BYTES:
            if count < _TOO_MANY_LOOSE and not self._wait_for_quiet(self._seconds):
                return
            with maintenance_lock:
                found = repack.loose_objects(history.store.work)
                # The next step reads the tips, and a packed object takes a process to read.
                if loose := {oid: path for oid, path in found if oid not in tips}:
                    repack.pack(history.store.work, loose)
                    history.store.objects.close()
        self._packed[history] = tips

    def _wait_for_quiet(self, timeout: float = float("inf")) -> bool:
        deadline = time.monotonic() + timeout
        while (left := _QUIET_SECONDS - self._worker.admission.quiet_seconds()) > 0:
            if time.monotonic() > deadline:
                return False
            time.sleep(left)
        return True


def _attempt(task: Callable[[], None]) -> None:
    try:
        task()
    except (Error, OSError):
        log.exception("a maintenance task failed")
