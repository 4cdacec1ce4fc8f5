"""Reaching a worker on the same machine, by its state folder."""

import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

from hutch.errors import Disconnected, Unavailable
from hutch.util.sockets import connect_to
from hutch.wire.connection import Connection
from hutch.wire.messages.worker import StopWorker

SOCKET = "worker.sock"
"""In the worker's state folder."""
GREETING = b"hutch: the worker is on the line\n"
"""What a relay says first. A login shell may have printed anything before it."""


def running_worker(state: Path) -> socket.socket | None:
    return connect_to(state / SOCKET)


def reach_worker(state: Path) -> socket.socket:
    """A stream to the worker, which is started if there is none."""
    for _ in range(3):  # An idle worker may leave just as it is found.
        if stream := running_worker(state):
            return stream
        _start(state)
    raise Unavailable("the worker ends as soon as it starts", hint=f"See {state}/worker.log.")


def _start(state: Path) -> None:
    import subprocess
    import tempfile

    if sys.platform != "linux":
        raise Unavailable(
            "the runner `local` needs Linux", hint="Use `--on docker`, or another runner."
        )
    state.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A file, since a pipe would have no end while the worker holds it.
    with tempfile.TemporaryFile() as complaints:
        status = subprocess.call(
            [sys.executable, "-P", "-m", "hutch.worker", state],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=complaints,
            cwd="/",
            start_new_session=True,
        )
        complaints.seek(0)
        message, _, hint = complaints.read().decode(errors="replace").strip().partition("\n")
    if status:
        raise Unavailable(message or "the worker did not start", hint=hint or "Run `hutch doctor`.")


def stop_worker(stream: socket.socket) -> None:
    """Stop the worker at the other end, wherever it is, and wait until it has gone."""
    connection = Connection(stream)
    try:
        with suppress(Disconnected):
            connection.call(StopWorker())
        deadline = time.monotonic() + 60
        while not connection.closed and time.monotonic() < deadline:
            time.sleep(0.01)
    finally:
        connection.close()
