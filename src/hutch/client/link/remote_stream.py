"""Opening the one stream to a remote worker of this release, and noticing when it has died."""

import time
from contextlib import closing, suppress

from hutch.client.link.multiplexer import Multiplexer
from hutch.client.runners.remote import NotInstalled, RemoteRunner
from hutch.errors import Error, Unavailable
from hutch.util.threads import start_thread
from hutch.wire.connection import Connection
from hutch.wire.local import stop_worker
from hutch.wire.messages.worker import GetStatus, WorkerStatus
from hutch.wire.release import check_replaceable, is_this_release


def open_remote_stream(runner: RemoteRunner, worker: str) -> Multiplexer:
    """A worker of another release is replaced. Raises if that would end somebody's processes."""
    try:
        multiplexer, is_new_build = _open(runner, worker), False
    except NotInstalled:
        runner.install(worker)
        multiplexer, is_new_build = _open(runner, worker), True
    try:
        status = _status(multiplexer, worker)
        if not is_this_release(status) or (is_new_build and not status.running):
            check_replaceable(status, worker)
            stop_worker(Connection(multiplexer.new_stream(), worker))
            multiplexer.close()
            multiplexer = _open(runner, worker)
            if not is_this_release(_status(multiplexer, worker)):
                raise Unavailable(
                    f"runner {worker}: another release of Hutch keeps starting its own worker",
                    hint="Upgrade or end the other programs that use this runner, then try again.",
                )
    except Error:
        multiplexer.close()
        raise
    return multiplexer


def _open(runner: RemoteRunner, worker: str) -> Multiplexer:
    multiplexer = Multiplexer(runner.open(worker))
    start_thread(_close_when_silent, multiplexer, runner.timeout)
    return multiplexer


def _status(multiplexer: Multiplexer, worker: str) -> WorkerStatus:
    with closing(Connection(multiplexer.new_stream(), worker)) as connection:
        return connection.call(GetStatus())


def _close_when_silent(multiplexer: Multiplexer, timeout: float) -> None:
    """A stream whose network is cut may never report its end, so a quiet worker is pinged."""

    def ping() -> None:
        with suppress(Error):
            _status(multiplexer, "the worker")

    pinged = 0.0
    while not multiplexer.ended.wait(timeout / 6):
        now = time.monotonic()
        if multiplexer.last_received < pinged:
            if now - pinged > timeout:
                multiplexer.close()
        elif multiplexer.has_pending_calls() and now - multiplexer.last_received > timeout / 3:
            pinged = now
            start_thread(ping)
