"""The record of a step that is still in progress."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from hutch.core.output import HeadAndTail
from hutch.core.records import Caller, Step, StepDetails, StepKind
from hutch.core.streams import Stream
from hutch.core.text import one_line, valid_text
from hutch.wire.messages.base import StepRequest

MAX_ATTACHMENT = 1 << 20
_MAX_EXCERPT = 8 << 10
_UNREAD = (StepKind.MODEL, StepKind.MESSAGE, StepKind.TERMINAL)


class Origin(NamedTuple):
    """Who asks for a step and why, where no `StepRequest` says so."""

    caller: Caller
    explanation: str = ""
    call_id: str = ""


class Transcript:
    """What a record keeps of a command's output."""

    def __init__(self) -> None:
        self.streams = {each: HeadAndTail(MAX_ATTACHMENT) for each in (Stream.DATA, Stream.STDERR)}
        self.excerpt = HeadAndTail(_MAX_EXCERPT)
        self.newlines = 0
        self.keeps_stdout = self.keeps_stderr = True

    def write(self, stream: Stream, data: bytes) -> None:
        if not (self.keeps_stdout if stream is Stream.DATA else self.keeps_stderr):
            return
        self.streams[stream].write(data)
        self.excerpt.write(data)
        self.newlines += data.count(b"\n")


class PendingStep:
    def __init__(
        self, origin: Origin | StepRequest[Any], kind: StepKind, command: str | None = None
    ) -> None:
        self.caller = origin.caller
        self.call_id = origin.call_id
        self.has_reader = isinstance(origin, StepRequest) and kind not in _UNREAD
        """Whether somebody waits for this step's result, and reads its notes."""
        self.details: StepDetails = {}
        self.record = Step(
            step=0,
            kind=kind,
            actor=self.caller.actor,
            actor_name=self.caller.name,
            explanation=origin.explanation,
            command=command and valid_text(command),
            started=datetime.now(UTC),
            details=self.details,
        )
        self.attachments: dict[str, bytes] = {}
        self.transcript = Transcript()
        self.extra_parents: list[str] = []
        self.tree_from: str | None = None
        """A commit whose tree the step's changes are applied to, instead of the last commit's."""
        self.shared_layer: str | None = None
        """A layer that holds the step's changes already, and that other environments use too."""
        self.is_staged = False
        """The record lists that layer's files, and git tracks none of them."""
        self.may_shrink = True
        """False if its draft holds neither an unchanged file nor a large one."""
        self.undone = ""
        """Names the read-only paths whose changes were undone."""
        self.is_login = False
        """It takes the changes of people's logins, which other steps leave, and no others."""
        self.has_turns = False
        """It is an agent that waits between prompts, whose time is charged turn by turn."""
        self.takes_activity = True
        """Whether it gets the network attempts and notes that have gathered since the last step."""
        self._started = time.monotonic()

    @property
    def notes(self) -> list[str]:
        return self.record.notes

    def commit_message(self, scrub: Callable[[str], str]) -> str:
        """Secrets are masked first, since one that was cut short would not be recognised."""
        step = self.record
        text, command = scrub(step.explanation).strip(), scrub(step.command or "")
        if text:
            return (f"{text}\n\n{command}" if command else text).replace("\0", "")
        return one_line(command or f"Record {step.kind} changes", 72)

    def attach_output(self) -> None:
        """Copy the transcript, as it is now, into the record and its attachments."""
        step, transcript = self.record, self.transcript
        step.output = transcript.excerpt.text()
        if dropped := transcript.excerpt.dropped:
            step.output_dropped = dropped
            step.output_lines = transcript.newlines + (not step.output.endswith("\n"))
        for name, kept in zip(("stdout", "stderr"), transcript.streams.values(), strict=True):
            self.attach(name, kept)

    def attach(self, name: str, kept: HeadAndTail) -> None:
        if kept.total:
            self.attachments[name] = kept.getvalue()
        if kept.dropped:
            self.record.omitted[name] = kept.dropped

    def stop_clock(self) -> None:
        self.record.seconds = self.record.seconds or round(time.monotonic() - self._started, 4)
