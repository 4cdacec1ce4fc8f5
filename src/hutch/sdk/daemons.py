"""This machine's background processes: the local worker and the link."""

from typing import NamedTuple

from hutch.client.connection.workers import Workers
from hutch.util.user_dirs import state_folder
from hutch.wire.messages.worker import WorkerStatus


class DaemonStatus(NamedTuple):
    """Each field is None if that process is not running."""

    worker: WorkerStatus | None
    link_pid: int | None


def daemon_status() -> DaemonStatus:
    """This starts neither of them."""
    workers = Workers(state_folder())
    return DaemonStatus(workers.status(), workers.link.pid())


def stop_daemons() -> bool:
    """Stop both. Returns whether the worker was running."""
    return Workers(state_folder()).stop()
