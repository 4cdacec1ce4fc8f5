"""Calls behind `hutch run`: model turns, agents' programs and keys, and detached runs."""

from typing import Literal

from msgspec import Struct

from hutch.core.config import Budget, Limits
from hutch.core.conversations import LastRun, Sent
from hutch.core.records import ModelTurn, Step
from hutch.wire.messages.base import EnvironmentRequest, Request, StepRequest

TOOLS = "/.hutch/tools"


class AdmitTurn(StepRequest[Budget], frozen=True):
    """Raises as a step would, while paused or over budget. Records nothing."""


class RecordExchange(StepRequest[Step], frozen=True, kw_only=True):
    """Record a prompt or an answer as part of a conversation."""

    follows: int
    sent: Sent
    model: ModelTurn
    seconds: float = 0.0


class SaveUnanswered(EnvironmentRequest[None], frozen=True, kw_only=True):
    """Keep what the model is about to be sent after the step `follows`. Makes no step."""

    follows: int
    sent: Sent


class FindLastRun(EnvironmentRequest[LastRun | None], frozen=True):
    pass


class ReadConversation(EnvironmentRequest[None], frozen=True, kw_only=True):
    """Sends the conversation whose newest step is `step`, as items of the type `Exchange`."""

    step: int


class ReplaceInterruptedRun(StepRequest[None], frozen=True):
    """If a detached run was interrupted, forget it and end the pause that it caused."""


class ModelAccess(Struct, frozen=True):
    url: str
    placeholder: str


class GrantModelAccess(EnvironmentRequest[None], frozen=True, kw_only=True):
    """Let commands reach a model with a placeholder for its key, for as long as the call lasts.

    The worker sends one `ModelAccess` item.
    """

    base_url: str
    key: str | None


class OverseeAgent(StepRequest[None], frozen=True, kw_only=True):
    """Apply `pause` and `say` to the caller's command, for as long as the call lasts.

    The worker sends one item when that begins.
    """

    placeholder: str
    """That of the agent's `ModelAccess`. Empty if it has no model."""
    has_prompts: bool = False
    """The caller passes prompts on to it, and adds the user's messages to those."""


class PlaceProgram(EnvironmentRequest[bool], frozen=True, kw_only=True):
    """Make a stored program visible inside, at `TOOLS/digest`. False if the worker lacks it."""

    digest: str


class StoreProgram(Request[None], frozen=True, kw_only=True):
    """The client sends a tar archive of plain files, compressed with zstd."""

    digest: str


class StartRun(EnvironmentRequest[None], frozen=True, kw_only=True):
    """Start a detached run beside the worker. `job` holds the key, and is never written to disk."""

    job: bytes


class EndRunEarly(StepRequest[None], frozen=True, kw_only=True):
    """Record the `explanation` for a detached run's end."""

    failed: bool


class GetRunState(EnvironmentRequest[Literal["none", "running", "interrupted"]], frozen=True):
    pass


class RunPython(Request[int], frozen=True, kw_only=True):
    """Run a program on the worker's own Python, in a container that is thrown away afterwards.

    It sees no network and no environment. DATA is its input and output; the reply is its status.
    """

    program: str
    limits: Limits = Limits()
