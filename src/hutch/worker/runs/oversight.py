"""`pause` and `say` for an agent program that runs inside, which is one long command.

A pause stops its processes, and holds its model calls. A message goes into its next model call.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from hutch.core.records import Caller, StepKind
from hutch.errors import Refused
from hutch.wire.channel import Channel
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.pending_step import PendingStep
from hutch.worker.environments.transaction import between_commits
from hutch.worker.runs.injection import Message, ModelRequest
from hutch.worker.runs.notices import take_notices
from hutch.worker.sandbox.job import Job
from hutch.worker.sandbox.launcher import Launched
from hutch.worker.system import process_tree

_POLL_SECONDS = 0.1
_UNDELIVERED = "The agent ended without getting the user's last message. The next agent gets it."

_agents: list["InsideAgent"] = []


class InsideAgent:
    def __init__(
        self,
        env: Environment,
        caller: Caller,
        channel: Channel,
        *,
        has_model: bool,
        has_prompts: bool,
    ) -> None:
        """The agent's command is run by `caller`, and `channel` is open for as long as it runs."""
        self.env = env
        self._caller = caller
        self._channel = channel
        self._has_model, self.has_prompts = has_model, has_prompts
        self._messages: list[Message] = []
        self._has_offered_tools = False
        self._stopped: dict[Job, ExitStack] = {}
        self._wake = threading.Event()
        self._lock = threading.Lock()

    @property
    def has_ended(self) -> bool:
        return self._channel.closed

    def oversee(self) -> None:
        """Returns when the channel closes."""
        self._channel.on_close(self._wake.set)
        while not self._channel.closed:
            self._wake.clear()
            self._match_pause()
            if not self._channel.closed:
                # While it is paused, its command may yet start, or be told to end.
                self._wake.wait(_POLL_SECONDS if self._is_paused else None)
        self._match_pause()

    def follow_pause(self) -> None:
        self._match_pause()
        self._wake.set()

    def before_call(self, body: bytes) -> bytes:
        """Wait while paused. Returns the model request with the user's messages."""
        while self._is_paused:
            if self._channel.wait_closed(_POLL_SECONDS):
                raise Refused("the agent's run has ended")
        if not (self._messages or self.env.notices or self.env.live.has_terminal):
            return body
        try:
            request = ModelRequest(body)
        except (ValueError, RecursionError):
            return body
        with self._lock:
            self._has_offered_tools |= request.has_tools
            if self._has_offered_tools and not request.has_tools:  # Such as a request for a title.
                return body
            self.mark_delivered()
            if notices := take_notices(self.env):
                self._messages.append(Message("\n\n".join(f"[Hutch] {each}" for each in notices)))
            places = [(message.place_in(request), message.text) for message in self._messages]
        added = [(place, text) for place, text in places if place is not None]
        return request.with_messages(added) if added else body

    def mark_delivered(self) -> None:
        with between_commits(self.env):
            for step in self._commands().values():
                with suppress(ValueError):
                    step.notes.remove(_UNDELIVERED)

    def expect_message(self) -> list[str]:
        """Returns a note for the user if the agent cannot get it at once."""
        with between_commits(self.env):
            for step in self._commands().values():
                if _UNDELIVERED not in step.notes:
                    step.notes.append(_UNDELIVERED)
        if self._has_model:
            return []
        if self.has_prompts:
            return [f"{self._caller.name} gets this message with your next prompt in the editor."]
        return [
            f"{self._caller.name} cannot get this message: it was started without a model, and "
            "messages reach a program through its model calls. The next agent gets it."
        ]

    @property
    def _is_paused(self) -> bool:
        return self.env.metadata.paused

    def _commands(self) -> dict[Job, PendingStep]:
        return {
            job: step
            for job, step in list(self.env.live.jobs.items())
            if step.caller == self._caller
            and step.record.kind in (StepKind.COMMAND, StepKind.TERMINAL)
        }

    def _match_pause(self) -> None:
        # A commit also stops and continues these processes.
        with between_commits(self.env):
            jobs = self._commands() if self._is_paused and not self._channel.closed else {}
            wanted = {job for job in jobs if not (job.ended_by or job.exited.is_set())}
            for job in set(self._stopped) - wanted:
                self._stopped.pop(job).close()
            for job in wanted - set(self._stopped):
                # A launcher is not the command's own, and its first child is.
                roots = (
                    process_tree.children(job.pid)[:1] if isinstance(job, Launched) else [job.pid]
                )
                if roots:
                    self._stopped[job] = ExitStack()
                    self._stopped[job].enter_context(process_tree.frozen(roots))


@contextmanager
def registered(agent: InsideAgent) -> Iterator[None]:
    _agents.append(agent)
    try:
        yield
    finally:
        _agents.remove(agent)


def agents_inside(env: Environment) -> list[InsideAgent]:
    return [agent for agent in list(_agents) if agent.env is env and not agent.has_ended]
