"""Recording the prompts and replies that an agent's hooks report, among its steps.

A prompt arrives before its environment is known, so it is kept in a file for that conversation
until the agent creates or opens one.
"""

import fcntl
import hashlib
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from hutch.core.records import Actor, Caller, ModelTurn
from hutch.errors import InvalidInput, NotFound
from hutch.util.user_dirs import state_folder

_RETENTION_SECONDS = 30 * 86_400
_TRANSCRIPT_TAIL = 4 << 20

# Results and transcripts hold JSON within JSON, to a depth that differs by agent.
_CREATED_OR_OPENED_ID = re.compile(r'remote_ref\\*":\s*\\*"hutch/([\w-]+)')
_ENVIRONMENT_ID_ARGUMENT = re.compile(r'environment_id\\*":\s*\\*"([\w-]+)')


class Event(Struct):
    """The fields that Claude Code, Codex and Gemini CLI send."""

    hook_event_name: str
    session_id: str
    cwd: str = "."
    model: Any = None
    transcript_path: str | None = None
    prompt: str | None = None
    tool_input: Any = None
    tool_response: Any = None
    last_assistant_message: str | None = None
    prompt_response: str | None = None


class _Target(Struct, frozen=True):
    """An environment, and a path in its repository."""

    source: str
    env: str


class _Conversation(Struct):
    prompt: str | None = None
    latest: _Target | None = None
    recorded_in: list[_Target] = msgspec.field(default_factory=list, name="told")
    """The environments that hold this turn's prompt."""


def record_hook_event(agent: str, payload: bytes) -> None:
    try:
        event = msgspec.json.decode(payload, type=Event)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidInput(f"the input is not a hook's event: {error}") from None
    with _locked_conversation(agent, event.session_id) as conversation:
        if event.hook_event_name in ("UserPromptSubmit", "BeforeAgent"):
            conversation.prompt, conversation.recorded_in = event.prompt, []
            _attach_prompt(agent, event, conversation, conversation.latest)
        elif event.hook_event_name in ("PostToolUse", "AfterTool"):
            if found := _CREATED_OR_OPENED_ID.search(
                msgspec.json.encode(event.tool_response).decode()
            ):
                arguments = event.tool_input if isinstance(event.tool_input, dict) else {}
                source = Path(event.cwd, str(arguments.get("environment_source", ".")))
                _attach_prompt(agent, event, conversation, _Target(str(source), found[1]))
        elif event.hook_event_name in ("Stop", "AfterAgent"):
            if not conversation.recorded_in:
                _attach_prompt(agent, event, conversation, _last_used_target(event))
            if reply := _reply(event):
                for target in conversation.recorded_in:
                    _record_turn(agent, target, ModelTurn(name=_model(event), reply=reply))
            conversation.prompt = None


def _attach_prompt(
    agent: str, event: Event, conversation: _Conversation, target: _Target | None
) -> None:
    conversation.latest = target
    if target and target.env not in (each.env for each in conversation.recorded_in):
        conversation.recorded_in.append(target)
        if conversation.prompt:
            _record_turn(agent, target, ModelTurn(name=_model(event), prompt=conversation.prompt))


def _record_turn(agent: str, target: _Target, turn: ModelTurn) -> None:
    # The agent waits for every hook, and many of them need no SDK.
    from hutch.sdk.activity import record_model_turn
    from hutch.sdk.project import open

    with suppress(NotFound), open(target.source, caller=Caller(Actor.AGENT, agent)) as project:
        record_model_turn(project.get(target.env), turn)


def _model(event: Event) -> str | None:
    return event.model if isinstance(event.model, str) else None


def _reply(event: Event) -> str | None:
    # Gemini CLI joins the pieces of a streamed reply with spaces, some of them twice.
    for line in reversed(_transcript(event).split("\n")) if event.prompt_response else ():
        with suppress(msgspec.DecodeError):
            match msgspec.json.decode(line):
                case {"type": "gemini", "content": str(text)} if text:
                    return text
                case {"type": "user"}:
                    break
    return event.last_assistant_message or event.prompt_response


def _last_used_target(event: Event) -> _Target | None:
    """An agent that is given an id may use it without opening it."""
    ids = _ENVIRONMENT_ID_ARGUMENT.findall(_transcript(event))
    return _Target(event.cwd, ids[-1]) if ids else None


def _transcript(event: Event) -> str:
    with suppress(OSError), Path(event.transcript_path or "").open("rb") as file:
        file.seek(max(0, file.seek(0, 2) - _TRANSCRIPT_TAIL))
        return file.read().decode(errors="replace")
    return ""


@contextmanager
def _locked_conversation(agent: str, session: str) -> Iterator[_Conversation]:
    folder = state_folder() / "conversations"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = folder / hashlib.sha256(f"{agent} {session}".encode()).hexdigest()
    if not path.exists():
        _remove_old_conversations(folder)
    with path.open("a+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        try:
            conversation = msgspec.json.decode(file.read(), type=_Conversation)
        except msgspec.DecodeError:
            conversation = _Conversation()
        try:
            yield conversation
        finally:
            file.truncate(0)
            file.write(msgspec.json.encode(conversation))


def _remove_old_conversations(folder: Path) -> None:
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - _RETENTION_SECONDS:
                path.unlink()
