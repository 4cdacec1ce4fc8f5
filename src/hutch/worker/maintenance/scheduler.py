"""What a worker does by itself: it syncs, collects, packs history and takes checksums."""

import logging
import os
import threading
import time
from collections.abc import Callable
from functools import partial

from hutch.errors import Error
from hutch.worker.git.history import History
from hutch.worker.maintenance import repack, stamp
from hutch.worker.maintenance.checksums import Checksums
from hutch.worker.maintenance.gc import is_disk_low, keep_within_limit, one_at_a_time
from hutch.worker.worker import Worker

ROUND_SECONDS = 30
MOST_LOOSE = 500
"""Objects of one project that are not worth packing."""
_TOO_MANY_LOOSE = 20_000
"""From here on, packing no longer waits for a pause."""
_ROUNDS_FOR_GC = 4
_QUIET_SECONDS = 1.0

log = logging.getLogger(__name__)


def keep_house(worker: Worker) -> None:
    """Starts a thread for each chore, so that a long one holds up no other."""
    chores = _Chores(worker)
    for chore, rounds in (
        (lambda: stamp.sync(worker.state), 1),
        (chores.collect, _ROUNDS_FOR_GC),
        (chores.pack, 1),
        (chores.take_checksums, 1),
    ):
        threading.Thread(target=chores.repeat, args=(chore, rounds), daemon=True).start()


class _Chores:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._seconds = float(os.environ.get("HUTCH_UPKEEP_SECONDS") or ROUND_SECONDS)
        self._collected: int | None = None
        self._summed: int | None = None
        self._packed: dict[History, set[str]] = {}

    def repeat(self, chore: Callable[[], None], rounds: int) -> None:
        while not self._worker.stopping.wait(self._seconds * rounds):
            _attempt(chore)

    def collect(self) -> None:
        serial = self._worker.layers.serial
        # On a full disk no new layer can show that there is something to do.
        if serial != self._collected or is_disk_low(self._worker):
            keep_within_limit(self._worker)
            self._collected = serial

    def pack(self) -> None:
        tips: dict[History, set[str]] = {}
        for env in self._worker.environments.all():
            tips.setdefault(env.history, set()).update((env.state.commit, env.state.record))
        for history, newest in tips.items():
            if self._packed.get(history) != newest:
                _attempt(partial(self._pack, history, newest))

    def take_checksums(self) -> None:
        worker = self._worker
        if (serial := worker.layers.serial) != self._summed:
            checksums = Checksums(worker.state, worker.layers)
            taken = checksums.take(self._wait_for_quiet)
            with one_at_a_time:
                checksums.keep(taken)
            self._summed = serial

    def _pack(self, history: History, tips: set[str]) -> None:
        count = sum(1 for _ in repack.loose_objects(history.store.work))
        if count > MOST_LOOSE:
            if count < _TOO_MANY_LOOSE and not self._wait_for_quiet(self._seconds):
                return
            with one_at_a_time:
                found = repack.loose_objects(history.store.work)
                # The next step reads the tips, and a packed object takes a process to read.
                if loose := {oid: path for oid, path in found if oid not in tips}:
                    repack.pack(history.store.work, loose)
                    history.store.objects.close()
        self._packed[history] = tips

    def _wait_for_quiet(self, patience: float = float("inf")) -> bool:
        deadline = time.monotonic() + patience
        while (left := _QUIET_SECONDS - self._worker.admission.quiet_seconds()) > 0:
            if time.monotonic() > deadline:
                return False
            time.sleep(left)
        return True


def _attempt(chore: Callable[[], None]) -> None:
    try:
        chore()
    except (Error, OSError):
        log.exception("upkeep failed")
