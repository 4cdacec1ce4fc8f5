"""Stands in for `ssh`, and plays a worker whose answers are wrong.

Arguments: the project's id, a file for what it hears, and the protocol that it claims to speak.
"""

import socket
import sys
from datetime import UTC, datetime

from hutch import __version__
from hutch.core.environments import Summary
from hutch.errors import NotFound, SecretsNeeded
from hutch.wire.local import GREETING
from hutch.wire.messages.environments import Changed
from hutch.wire.messages.worker import Finding, WorkerStatus
from hutch.wire.server import serve

project, heard, protocol = sys.argv[1:4]


def summary(name):
    now = datetime.now(UTC)
    fields = {"title": "", "base_ref": "", "base_commit": "0" * 40, "commit": "0" * 40}
    return Summary(id=name, status="idle", created=now, updated=now, step=1, **fields)


def answer(envelope, channel):
    with open(heard, "ab") as log:
        log.write(envelope.name.encode() + bytes(envelope.body))
    match envelope.name:
        case "GetStatus":
            facts = {"version": __version__, "protocol": int(protocol), "architecture": ""}
            return WorkerStatus(pid=1, environments=1, running=1, **facts)
        case "Diagnose":
            return [Finding("runtime", False, "no crun", "Install it, then `hutch worker stop`.")]
        case "ListEnvironments":
            return [summary("false")]
        case "Watch":
            for name in ("../../heads/main", "--all", "*"):
                channel.send_item(Changed(project, name, summary(name)))
                channel.send_item(Changed(project, name, None))
            channel.wait_closed()
        case "Run":
            raise SecretsNeeded("give me TOKEN")
        case "SetAccess":
            return None
    raise NotFound("nothing here")


stream = socket.socket(fileno=0)
stream.sendall(b"Welcome to the server!\n" + GREETING)
serve(stream, answer)
