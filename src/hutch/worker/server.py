"""The worker's life: it answers calls, tidies up between them, and leaves when it is not needed."""

import faulthandler
import gc
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from hutch.errors import Error, Unavailable
from hutch.util.threads import if_free
from hutch.worker import handlers
from hutch.worker.environments import commands
from hutch.worker.maintenance.recovery import open_store
from hutch.worker.maintenance.scheduler import keep_house
from hutch.worker.runs import interrupt_runs, pause_interrupted
from hutch.worker.system.cgroups import remove_leftovers
from hutch.worker.system.parent import ParentProcess
from hutch.worker.system.reaper import orphans
from hutch.worker.worker import Worker

IDLE_SECONDS = 600
_GRACE_SECONDS = 6
_LEAVING_SECONDS = 45

log = logging.getLogger(__name__)


def run_worker(
    state: Path, pid: int, keeper: ParentProcess | None, ready: Callable[[], None]
) -> None:
    handlers.load()
    worker = Worker(state, pid, keeper)
    os.chdir(worker.layers.folder)
    remove_leftovers(worker.id)
    open_store(worker)
    pause_interrupted(worker)
    worker.stamp.renew()
    faulthandler.register(signal.SIGUSR1)  # Writes every thread's stack to the log.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: worker.stopping.set())

    worker.socket.unlink(missing_ok=True)
    door = socket.socket(socket.AF_UNIX)
    door.bind(str(worker.socket))
    door.listen(256)
    gc.freeze()
    _in_background(lambda: _accept(door, worker))
    keep_house(worker)
    _in_background(lambda: worker.runtime)
    ready()
    _attend(worker)
    worker.socket.unlink(missing_ok=True)
    # The worker leaves whatever is stuck: its end is safe at any point.
    leaving = threading.Thread(target=_wind_down, args=[worker], daemon=True)
    leaving.start()
    leaving.join(_GRACE_SECONDS)
    for env in worker.environments.all():
        env.hang_up(Unavailable("the worker is stopping"))
    leaving.join(_LEAVING_SECONDS)


def _in_background(work: Callable[[], object]) -> None:
    def run() -> None:
        with suppress(Error):
            work()

    threading.Thread(target=run, daemon=True).start()


def _accept(door: socket.socket, worker: Worker) -> None:
    while True:
        try:
            stream, _ = door.accept()
            serve = worker.admission.serve
            threading.Thread(target=serve, args=(stream, worker.answer), daemon=True).start()
        except (OSError, RuntimeError):
            log.exception("a connection was not accepted")
            time.sleep(0.1)


def _attend(worker: Worker) -> None:
    patience = float(os.environ.get("HUTCH_IDLE_SECONDS") or IDLE_SECONDS)
    # The socket goes when the state folder is removed.
    while not worker.stopping.wait(min(1.0, patience / 2)) and worker.socket.exists():
        orphans.collect()
        for env in worker.environments.all():
            if env.jobs or env.processes.running():
                worker.last_busy = time.monotonic()
            if env.attendants:
                env.changed()
            with if_free(env.turn, env.lock) as is_free:
                if is_free and not env.services:
                    env.resources.rest()
        if not worker.is_busy and time.monotonic() - worker.last_busy > patience:
            return


def _wind_down(worker: Worker) -> None:
    interrupt_runs()
    environments = worker.environments.all()
    for env in environments:
        for job in [*env.jobs, *(each.job for each in env.processes.running())]:
            if job:
                job.stop("stop")
    for env in environments:
        try:
            with env.turn:
                commands.stop(env, env.processes.all())
                while env.jobs:
                    time.sleep(0.01)
                env.lock.acquire()  # For good: no step begins after this.
                env.services.drop_all()
                env.resources.close()
        except Exception:
            log.exception("an environment did not stop cleanly")
    worker.histories.close()
    remove_leftovers(worker.id)
