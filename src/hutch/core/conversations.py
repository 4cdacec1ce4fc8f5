"""A conversation of Hutch's loop as it is stored: plain text, which any model's API can be sent."""

from msgspec import Struct

from hutch.core.records import ModelTurn

RESUMABLE_AGENTS = ("codex", "claude", "gemini", "opencode", "goose")


class Sent(Struct):
    """What a model is sent between two of its turns."""

    results: list[str] = []
    """Those of its last turn's calls, in the order of the calls."""
    prompts: list[str] = []


class Exchange(Struct, frozen=True):
    sent: Sent
    turn: ModelTurn | None
    """What was recorded next: an answer or a prompt. None if the run ended before that."""


class LastRun(Struct, frozen=True, kw_only=True):
    """The newest run in an environment's history, leaving out what a rewind has undone."""

    step: int
    """Its newest step."""
    agent: str | None = None
    """The name of the program inside. None is Hutch's own loop."""
    model: str | None = None
    """The loop's, as `PROVIDER:NAME`."""
    is_active: bool = False
    is_session_lost: bool = False
    """The files outside the workspace, where a program keeps its session, were replaced since."""
    missed: list[str] = []
    """Messages since, which were left in an environment that this one is a fork of."""
