"""An SSH agent inside that passes each question to the user's own, through the link."""

import itertools
import queue
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

from hutch.core.network.ssh_agent import FAILURE, framed, read_message
from hutch.errors import Error
from hutch.util.sockets import listen_at
from hutch.wire.channel import Channel
from hutch.wire.messages.network import AgentMessage
from hutch.worker.gateway.connection import Passage, Passages

if TYPE_CHECKING:
    from hutch.worker.gateway.guard import Guard

_LINK_SECONDS = 10
_ANSWER_SECONDS = 120
"""A key may ask for a touch or a confirmation."""
_UNREACHABLE = (
    "The user's SSH agent cannot be reached. If it is new since this environment was created,"
    " the user can run `hutch worker stop`, and the next step where `ssh-add -l` works."
)


class AgentLines:
    """The links that offer an agent."""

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

    def ask(self, project: str, env: str, question: bytes) -> bytes | None:
        """None if no link has an agent for this environment."""
        with self._changed:
            self._changed.wait_for(lambda: self._channels, _LINK_SECONDS)
            channels = self._channels[::-1]
        for channel in channels:
            number = next(self._numbers)
            self._waiting[number] = answers = queue.SimpleQueue[bytes]()
            try:
                with suppress(Error, queue.Empty):
                    channel.send_item(AgentMessage(number, project, env, question))
                    if answer := answers.get(timeout=_ANSWER_SECONDS):
                        return answer
            finally:
                del self._waiting[number]
        return None


class AgentSocket:
    NAME = "ssh-agent.sock"

    def __init__(self, guard: "Guard") -> None:
        self._guard = guard
        self._passages = Passages(guard)
        self._door = listen_at(guard.files / self.NAME)
        self._door.setblocking(False)
        (guard.files / self.NAME).chmod(0o666)
        guard.gateway.doorman.watch(self._door, self._accept)

    def close(self) -> None:
        self._guard.gateway.doorman.forget(self._door)
        self._door.close()
        self._passages.abort()

    def _accept(self) -> None:
        self._passages.start(self._door.accept()[0], self._talk)

    def _talk(self, passage: Passage) -> None:
        guard = self._guard
        inside = passage.inside
        with inside.makefile("rb") as source:
            while question := read_message(source):
                answer = guard.gateway.agent_lines.ask(guard.project, guard.name, question)
                if answer is None:
                    guard.recorder.note(_UNREACHABLE)
                inside.sendall(framed(answer or FAILURE))
