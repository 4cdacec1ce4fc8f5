"""A worker from start to exit: it opens the store, accepts calls, and shuts down when idle."""

import faulthandler
import gc
import logging
import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from hutch.core.records import Actor, Caller, EndedBy
from hutch.errors import Error, Unavailable
from hutch.util.threads import start_thread
from hutch.wire.release import listen_as_this_release
from hutch.worker.dispatch import Dispatcher
from hutch.worker.environments import commands, transaction
from hutch.worker.environments.pending_step import Origin
from hutch.worker.maintenance.recovery import open_store
from hutch.worker.maintenance.scheduler import start_maintenance
from hutch.worker.maintenance.stamp import Stamp, last_synced
from hutch.worker.runs.detached import interrupt_runs, pause_interrupted
from hutch.worker.system.parent import ParentProcess
from hutch.worker.system.reaper import orphans
from hutch.worker.worker import Worker

IDLE_SECONDS = 600
_GRACE_SECONDS = 6
"""How long a stopping worker waits for callers to read the rest of their output."""
_SHUTDOWN_SECONDS = 45

log = logging.getLogger(__name__)


def run_worker(
    state: Path, pid: int, parent: ParentProcess | None, ready: Callable[[], None]
) -> None:
    """Serve until told to stop, or idle. The caller must then exit, which ends every thread."""
    stamp = Stamp(state)  # First, so that a store of a newer format is refused untouched.
    worker = Worker(state, id=stamp.id, pid=pid, last_synced=last_synced(state), parent=parent)
    dispatcher = Dispatcher(worker)
    os.chdir(worker.layers.folder)
    open_store(worker, stamp)
    pause_interrupted(worker.environments.all())
    stamp.renew()
    faulthandler.register(signal.SIGUSR1)  # Writes every thread's stack to the log.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: worker.stopping.set())

    listener = listen_as_this_release(worker.socket)
    gc.freeze()
    start_thread(_accept, listener, worker, dispatcher)
    start_maintenance(worker)
    start_thread(_probe_runtime, worker)
    ready()
    _wait_until_unneeded(worker)

    worker.stopping.set()
    worker.socket.unlink(missing_ok=True)
    # In a thread, so that nothing that is stuck keeps the worker. An exit is safe at any point.
    shutdown = start_thread(_shut_down, worker)
    shutdown.join(_GRACE_SECONDS)
    for env in worker.environments.all():
        env.live.disconnect_readers(Unavailable("the worker is stopping"))
    shutdown.join(_SHUTDOWN_SECONDS)


def _probe_runtime(worker: Worker) -> None:
    with suppress(Error):  # The first call that needs a runtime reports it.
        worker.runtime()


def _accept(listener: socket.socket, worker: Worker, dispatcher: Dispatcher) -> None:
    while True:
        try:
            stream, _ = listener.accept()
            start_thread(worker.admission.serve, stream, dispatcher.answer)
        except (OSError, RuntimeError):
            log.exception("a connection was not accepted")
            time.sleep(0.1)


def _wait_until_unneeded(worker: Worker) -> None:
    """Meanwhile, reap orphaned processes and free what idle environments hold."""
    idle_limit = float(os.environ.get("HUTCH_IDLE_SECONDS") or IDLE_SECONDS)
    # The socket goes when the state folder is removed.
    while not worker.stopping.wait(min(1.0, idle_limit / 2)) and worker.socket.exists():
        orphans.collect()
        for env in worker.environments.all():
            if env.live.jobs or env.processes.running():
                worker.reset_idle_time()
            if env.live.agents:
                env.changed()  # Its status depends on the time since the agent's last step.
            transaction.close_if_idle(env)
        if worker.idle_seconds() > idle_limit:
            return


def _shut_down(worker: Worker) -> None:
    """Stop every command, record what it wrote, and unmount."""
    interrupt_runs()
    environments = worker.environments.all()
    services = {
        env: [each.info.name for each in env.processes.running() if each.info.kind == "service"]
        for env in environments
    }
    for env in environments:
        env.services.ask_again(None)
        for job in [*env.live.jobs, *(each.job for each in env.processes.running())]:
            if job:
                job.stop(EndedBy.STOP)
    for env in environments:
        try:
            with transaction.between_steps(env):
                commands.end_processes(env.processes.all())
                while env.live.jobs:
                    time.sleep(0.01)
                try:
                    if services[env]:
                        origin = Origin(Caller(Actor.BACKGROUND), "The worker stopped")
                        commands.record_stopped_services(env, origin, services[env])
                    transaction.end_file_sharing(env)
                finally:
                    transaction.shut_down(env)
        except Exception:
            log.exception("%s did not stop cleanly", env.id)
    worker.histories.close()
