"""Answering environments' questions with the user's SSH agent, where that was granted."""

import os
import threading
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from hutch.client.host.secret_sources import read_sources
from hutch.core.network.ssh_agent import FAILURE, framed, is_harmless, read_message
from hutch.errors import Error
from hutch.util.sockets import connect_to
from hutch.wire.connection import Call, Connection
from hutch.wire.messages.network import AgentMessage, ServeSshAgent

_AT_ONCE = 16


def serve(connection: Connection, home: Path, runner: str) -> None:
    """Returns when the connection ends."""
    slots = threading.Semaphore(_AT_ONCE)

    def respond(call: Call[None], question: AgentMessage) -> None:
        try:
            with suppress(Error):
                call.send_item(replace(question, body=_answer(question, home, runner)))
        finally:
            slots.release()

    with suppress(Error), connection.open(ServeSshAgent()) as call:
        for question in call.items(AgentMessage):
            slots.acquire()
            threading.Thread(target=respond, args=(call, question), daemon=True).start()


def _answer(question: AgentMessage, home: Path, runner: str) -> bytes:
    """Empty if this side has no agent for that environment."""
    granted = read_sources(home, question.project, question.env, runner).ssh_agent
    if granted is None:
        return b""
    if not is_harmless(question.body):
        return FAILURE
    # The socket changes with each login.
    for path in filter(None, (granted, os.environ.get("SSH_AUTH_SOCK"))):
        with suppress(OSError):
            if agent := connect_to(Path(path)):
                with agent, agent.makefile("rb") as source:
                    agent.sendall(framed(question.body))
                    return read_message(source)
    return b""
