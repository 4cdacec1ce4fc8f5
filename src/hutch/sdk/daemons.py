"""This machine's background processes: the local worker, the link and the fork servers."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hutch.client.connection.workers import Workers
from hutch.util.sockets import connect_to
from hutch.util.user_dirs import state_folder
from hutch.wire.messages.worker import WorkerStatus

_STOP_SECONDS = 10


class DaemonStatus(NamedTuple):
    """Each field is None if that process is not running."""

    worker: WorkerStatus | None
    link_pid: int | None


def daemon_status() -> DaemonStatus:
    """This starts neither of them."""
    workers = Workers(state_folder())
    return DaemonStatus(workers.status(), workers.link.pid())


def stop_daemons() -> bool:
    """Stop them all. Returns whether the worker was running."""
    stop_fork_servers(state_folder())
    return Workers(state_folder()).stop()


def fork_server_folder(home: Path) -> Path:
    """It holds a socket for each of the command line's fork servers."""
    return home / "cli"


def stop_fork_servers(home: Path) -> None:
    """A server ends once its socket is moved, and a connection makes it look. Its calls go on."""
    for path in list(fork_server_folder(home).glob("*")):
        with suppress(OSError):
            moved = path.replace(path.with_suffix(".stopping"))
            stream = connect_to(moved)
            moved.unlink()
            if stream:
                with stream:
                    stream.settimeout(_STOP_SECONDS)
                    stream.recv(1)
