"""The one stream to a remote worker: opening it on a worker of this version, and minding it."""

import time
from contextlib import closing, suppress

from hutch.client.link.multiplexer import Multiplexer
from hutch.client.runners.remote import NotInstalled, Remote
from hutch.core.text import one_line
from hutch.core.version import VERSION
from hutch.errors import Error, Refused
from hutch.util.threads import in_thread
from hutch.wire.connection import Connection
from hutch.wire.local import stop_worker
from hutch.wire.messages.base import PROTOCOL
from hutch.wire.messages.worker import GetStatus, WorkerStatus


def open_remote_stream(remote: Remote, worker: str) -> Multiplexer:
    """A worker of another version is replaced, unless that would end somebody's processes."""
    try:
        board, installed = _open(remote, worker), False
    except NotInstalled:
        remote.install(worker)
        board, installed = _open(remote, worker), True
    try:
        status = _status(board, worker)
        if (installed or (status.version, status.protocol) != (VERSION, PROTOCOL)) and (
            not status.running
        ):
            stop_worker(board.new_line())
            board.close()
            board = _open(remote, worker)
            status = _status(board, worker)
        if status.protocol != PROTOCOL:
            raise Refused(
                f"{worker} runs Hutch {one_line(status.version, 40)}, which this one "
                f"({VERSION}) cannot talk to, and processes are running there",
                hint=f"It is replaced once they end. `hutch worker stop --on {worker}` ends them.",
            )
    except Error:
        board.close()
        raise
    return board


def _open(remote: Remote, worker: str) -> Multiplexer:
    board = Multiplexer(remote.open(worker))
    in_thread(_mind, board, remote.patience)
    return board


def _status(board: Multiplexer, worker: str) -> WorkerStatus:
    with closing(Connection(board.new_line(), worker)) as connection:
        return connection.call(GetStatus())


def _mind(board: Multiplexer, patience: float) -> None:
    """Hang up on a worker that has gone silent: a cut stream may never say that it has ended."""

    def ping() -> None:
        with suppress(Error):
            _status(board, "the worker")

    asked = 0.0
    while not board.ended.wait(patience / 6):
        now = time.monotonic()
        if board.heard < asked:
            if now - asked > patience:
                board.close()
        elif board.is_awaited() and now - board.heard > patience / 3:
            asked = now
            in_thread(ping)
