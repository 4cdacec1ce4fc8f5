"""A step in the making."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from hutch.core.output import HeadAndTail
from hutch.core.records import Caller, Step
from hutch.core.text import one_line
from hutch.wire.messages.base import Stream
from hutch.worker.layers.root import Root

KEPT_OUTPUT = 1 << 20
_EXCERPT = 8 << 10


class Transcript:
    """What a record keeps of a command's output."""

    def __init__(self) -> None:
        self.streams = {stream: HeadAndTail(KEPT_OUTPUT) for stream in (Stream.DATA, Stream.STDERR)}
        self.excerpt = HeadAndTail(_EXCERPT)

    def write(self, stream: Stream, data: bytes) -> None:
        self.streams[stream].write(data)
        self.excerpt.write(data)


class PendingStep:
    def __init__(
        self,
        kind: str,
        caller: Caller,
        command: str | None = None,
        explanation: str = "",
        call_id: str = "",
    ) -> None:
        self.caller = caller
        self.call_id = call_id
        self.record = Step(
            step=0,
            kind=kind,
            actor=caller.actor,
            actor_name=caller.name,
            explanation=explanation,
            command=command,
            started=datetime.now(UTC),
        )
        self.attachments: dict[str, bytes] = {}
        self.transcript = Transcript()
        self.extra_parents: list[str] = []
        self.like: str | None = None
        """A commit on whose tree the step's changes go, instead of on the last one's."""
        self.open_files: Callable[[], Root] | None = None
        self._files: Root | None = None
        self._began = time.monotonic()

    @property
    def notes(self) -> list[str]:
        return self.record.notes

    @property
    def details(self) -> dict[str, Any]:
        return self.record.details

    @property
    def files(self) -> Root:
        """The environment's files, to change as part of this step."""
        if self._files is None:
            assert self.open_files, "this kind of step changes no files"
            self._files = self.open_files()
        return self._files

    @property
    def message(self) -> str:
        """For the step's commit."""
        step = self.record
        if step.explanation.strip():
            text = step.explanation.strip()
            return (f"{text}\n\n{step.command}" if step.command else text).replace("\0", "")
        return one_line(step.command or f"Record {step.kind} changes", 72)

    def keep_output(self) -> None:
        transcript = self.transcript
        self.record.output = transcript.excerpt.text()
        for name, kept in zip(("stdout", "stderr"), transcript.streams.values(), strict=True):
            self.attach(name, kept)

    def attach(self, name: str, kept: HeadAndTail) -> None:
        if kept.total:
            self.attachments[name] = kept.getvalue()
        if kept.dropped:
            self.record.omitted[name] = kept.dropped

    def finish(self) -> None:
        self.record.seconds = self.record.seconds or round(time.monotonic() - self._began, 4)
        if self._files:
            self._files.close()
            self._files = None


def on_behalf_of(running: list[PendingStep]) -> PendingStep:
    """A step for what lasting commands wrote. With a terminal among them, it is the person's."""
    if visits := [each for each in running if each.record.kind == "terminal"]:
        return PendingStep("terminal", visits[-1].caller)
    agents = {each.caller for each in running if not each.caller.is_person}
    commands = ", ".join(each.record.command or "" for each in running)
    caller = agents.pop() if len(agents) == 1 else Caller("background")
    return PendingStep("background", caller, explanation=f"Written by {commands}")
