"""Keeping processes of different releases apart: the wire is private to a release.

Every release must be able to replace the worker and the link of any other, so these never change:
the frames, `Envelope`, `Failure`, the sockets' paths, the worker's `GetStatus` and `StopWorker`,
and the link's `Leave`, `Detach` and answer to any other call of another release.
"""

import socket
from pathlib import Path

from hutch.core.text import one_line
from hutch.core.version import VERSION
from hutch.errors import Refused, Unavailable
from hutch.util.sockets import listen_at
from hutch.wire.frames import Envelope
from hutch.wire.messages.base import PROTOCOL
from hutch.wire.messages.worker import GetStatus, StopWorker, WorkerStatus

RELEASE = f"{VERSION}-p{PROTOCOL}"

_CALLS_OF_ANY_RELEASE = (GetStatus.__name__, StopWorker.__name__)


def listen_as_this_release(path: Path) -> socket.socket:
    """Listen at `path`, so that a peer can read the release with no round trip.

    `getpeername` returns the name that a socket was bound to, even after the file is renamed.
    """
    labelled = path.with_name(f"{path.name}@{RELEASE}")
    listener = listen_at(labelled)
    labelled.replace(path)
    return listener


def listens_as_this_release(listener: socket.socket) -> bool:
    return str(listener.getsockname()).endswith(f"@{RELEASE}")


def peer_is_this_release(stream: socket.socket) -> bool:
    """For a stream that is connected to a local worker or link."""
    return str(stream.getpeername()).endswith(f"@{RELEASE}")


def is_this_release(message: Envelope | WorkerStatus) -> bool:
    return (message.version, message.protocol) == (VERSION, PROTOCOL)


def check_release(envelope: Envelope) -> None:
    """The worker's check of each call."""
    if is_this_release(envelope) or envelope.name in _CALLS_OF_ANY_RELEASE:
        return
    if envelope.protocol != PROTOCOL:
        difference = f"speaks protocol {PROTOCOL}, not {envelope.protocol}"
    else:
        difference = f"is of version {VERSION}, not {one_line(envelope.version, 40)}"
    raise Unavailable(
        f"the worker {difference}",
        hint="If Hutch was upgraded while this program ran, restart the program. "
        "Otherwise run `hutch worker stop`; the next call starts a worker of this version.",
    )


def check_replaceable(status: WorkerStatus, runner: str | None = None) -> None:
    """Raise if replacing this worker of another release would end processes. None is local."""
    if status.running:
        stop = f"hutch worker stop --on {runner}" if runner else "hutch worker stop"
        raise Refused(
            f"{runner or 'the worker'} runs Hutch {one_line(status.version, 40)} "
            f"(protocol {status.protocol}), which this one ({VERSION}, protocol {PROTOCOL}) "
            "cannot talk to, and processes or agents are running there",
            hint=f"It is replaced once they end. `{stop}` ends them, and keeps all files.",
        )
