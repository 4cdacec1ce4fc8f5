"""Forwarding requests to the user's SSH agent, for environments that may use it."""

import os
import threading
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from hutch.client.host.secret_sources import read_sources
from hutch.core.network.ssh_agent import FAILURE, framed, is_harmless, read_message
from hutch.errors import Error
from hutch.util.sockets import connect_to
from hutch.util.threads import start_thread
from hutch.wire.connection import Call, Connection
from hutch.wire.messages.network import AgentMessage, ServeSshAgent

_MAX_CONCURRENT = 16


def serve(connection: Connection, home: Path, runner: str) -> None:
    """Returns when the connection ends."""
    slots = threading.Semaphore(_MAX_CONCURRENT)

    def respond(call: Call[None], request: AgentMessage) -> None:
        try:
            with suppress(Error):
                call.send_item(replace(request, body=_forward(request, home, runner)))
        finally:
            slots.release()

    with suppress(Error), connection.open(ServeSshAgent()) as call:
        for request in call.items(AgentMessage):
            slots.acquire()
            start_thread(respond, call, request)


def _forward(request: AgentMessage, home: Path, runner: str) -> bytes:
    """Empty if this side has no agent for that environment."""
    saved_socket = read_sources(home, request.project, request.env, runner).ssh_agent
    if saved_socket is None:
        return b""
    if not is_harmless(request.body):
        return FAILURE
    # The socket changes with each login.
    for path in filter(None, (saved_socket, os.environ.get("SSH_AUTH_SOCK"))):
        with suppress(OSError):
            if agent := connect_to(Path(path)):
                with agent, agent.makefile("rb") as source:
                    agent.sendall(framed(request.body))
                    return read_message(source)
    return b""
