"""Starting, reaching and stopping a worker on the same machine, by its state folder."""

import fcntl
import os
import socket
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

from hutch.errors import Disconnected, Unavailable
from hutch.util.sockets import connect_to
from hutch.wire.connection import Connection
from hutch.wire.messages.worker import GetStatus, StopWorker
from hutch.wire.release import check_replaceable, is_this_release, peer_is_this_release

SOCKET = "worker.sock"
"""In the worker's state folder."""
GREETING = b"hutch: the worker is on the line\n"
"""What a relay says first. A login shell may have printed anything before it."""

_STOP_SECONDS = 120


def running_worker(state: Path) -> socket.socket | None:
    return connect_to(state / SOCKET)


def reach_worker(state: Path) -> socket.socket:
    """A stream to the worker, of whatever release. One is started if there is none."""
    for _ in range(3):  # An idle worker may leave just as it is found.
        if stream := running_worker(state):
            return stream
        _start(state)
    raise Unavailable("the worker ends as soon as it starts", hint=f"See {state}/worker.log.")


def reach_worker_of_this_release(state: Path) -> socket.socket:
    """Like `reach_worker`, but a worker of another release is replaced. Raises if it is busy."""
    stream = reach_worker(state)
    if peer_is_this_release(stream):
        return stream
    with suppress(Disconnected), closing(Connection(stream)) as connection:
        status = connection.call(GetStatus())
        if not is_this_release(status):
            check_replaceable(status)
            stop_worker(connection)
    # Only once: a program that was upgraded while it ran can only start the other release.
    return reach_worker(state)


def wait_if_dying(state: Path) -> None:
    """A worker that was killed takes connections until its last thread has ended."""
    if stream := running_worker(state):
        with suppress(Disconnected), closing(Connection(stream)) as connection:
            connection.call(GetStatus())


def stop_local_worker(state: Path) -> bool:
    """Returns once nothing more will be written to `state`. False if no worker was running."""
    if stream := running_worker(state):
        stop_worker(Connection(stream))
    _wait_for_last_write(state)
    return stream is not None


def stop_worker(connection: Connection) -> None:
    """Stop the worker at the other end, on any machine, and wait until it has exited."""
    with closing(connection):
        with suppress(Disconnected):
            connection.call(StopWorker())
        if not connection.wait_closed(_STOP_SECONDS):
            raise _still_stopping(connection.peer)


def _wait_for_last_write(state: Path) -> None:
    """The worker's parent process syncs the store last, and locks the folder until it has."""
    try:
        folder = os.open(state, os.O_RDONLY)
    except FileNotFoundError:
        return
    try:
        deadline = time.monotonic() + _STOP_SECONDS
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            if successor := running_worker(state):  # Another client has started a new one.
                successor.close()
                return
            time.sleep(0.005)
    finally:
        os.close(folder)
    raise _still_stopping("the worker")


def _still_stopping(worker: str) -> Unavailable:
    return Unavailable(
        f"{worker} is still stopping after {_STOP_SECONDS} s",
        hint="Its disk may be slow. Try again.",
    )


def _start(state: Path) -> None:
    # Slow to import, and most calls find a worker running.
    import subprocess
    import tempfile

    from hutch.util.apparmor import worker_command

    if sys.platform != "linux":
        raise Unavailable(
            "the runner `local` needs Linux", hint="Use `--on docker`, or another runner."
        )
    state.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A file, since a pipe would have no end while the worker holds it.
    with tempfile.TemporaryFile() as stderr:
        status = subprocess.call(
            worker_command(state, [sys.executable, "-P", "-m", "hutch.worker", str(state)]),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            cwd="/",
            start_new_session=True,
        )
        stderr.seek(0)
        message, _, hint = stderr.read().decode(errors="replace").strip().partition("\n")
    if status:
        raise Unavailable(message or "the worker did not start", hint=hint or "Run `hutch doctor`.")
