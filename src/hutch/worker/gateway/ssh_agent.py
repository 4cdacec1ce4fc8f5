"""SSH agent forwarding: each request from inside goes to the user's agent, through the link."""

import itertools
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from hutch.core.network.ssh_agent import FAILURE, framed, read_message
from hutch.errors import Error
from hutch.util.sockets import listen_at
from hutch.wire.channel import Channel
from hutch.wire.messages.network import AgentMessage
from hutch.worker.gateway.connection import Connection, Connections, ThreadLimit
from hutch.worker.gateway.poller import Poller
from hutch.worker.policy.activity import Recorder

SOCKET_NAME = "ssh-agent.sock"

_LINK_SECONDS = 10
_ANSWER_SECONDS = 120
"""A key may ask for a touch or a confirmation."""
_UNREACHABLE = (
    "The user's SSH agent cannot be reached. If it is new since this environment was created,"
    " the user can run `hutch worker stop`, and the next step where `ssh-add -l` works."
)


class SshAgentLinks:
    """The connected links that can reach a user's SSH agent."""

    def __init__(self) -> None:
        self._channels: list[Channel] = []
        self._waiting: dict[int, queue.SimpleQueue[bytes]] = {}
        self._numbers = itertools.count()
        self._changed = threading.Condition()

    def serve(self, channel: Channel) -> None:
        with self._changed:
            self._channels.append(channel)
            self._changed.notify_all()
        try:
            for answer in channel.items(AgentMessage):
                if waiting := self._waiting.get(answer.number):
                    waiting.put(answer.body)
        finally:
            with self._changed:
                self._channels.remove(channel)

    def ask(self, project: str, env: str, request: bytes) -> bytes | None:
        """None if no link has an agent for this environment."""
        with self._changed:
            self._changed.wait_for(lambda: self._channels, _LINK_SECONDS)
            channels = self._channels[::-1]
        for channel in channels:
            number = next(self._numbers)
            self._waiting[number] = answers = queue.SimpleQueue[bytes]()
            try:
                with suppress(Error, queue.Empty):
                    channel.send_item(AgentMessage(number, project, env, request))
                    if answer := answers.get(timeout=_ANSWER_SECONDS):
                        return answer
            finally:
                del self._waiting[number]
        return None


class SshAgentSocket:
    """The socket that `SSH_AUTH_SOCK` names inside an environment."""

    def __init__(
        self,
        folder: Path,
        ask: Callable[[bytes], bytes | None],
        activity: Recorder,
        poller: Poller,
        threads: ThreadLimit,
    ) -> None:
        self._ask = ask
        self._activity = activity
        self._poller = poller
        self._connections = Connections(threads, self._serve)
        self._listener = listen_at(folder / SOCKET_NAME)
        self._listener.setblocking(False)
        (folder / SOCKET_NAME).chmod(0o666)
        poller.register(self._listener, lambda: self._connections.accept(self._listener))

    def close(self) -> None:
        self._poller.unregister(self._listener)
        self._listener.close()
        self._connections.abort()

    def _serve(self, connection: Connection) -> None:
        inside = connection.inside
        with inside.makefile("rb") as source:
            while request := read_message(source):
                answer = self._ask(request)
                if answer is None:
                    self._activity.note(_UNREACHABLE)
                inside.sendall(framed(answer or FAILURE))
