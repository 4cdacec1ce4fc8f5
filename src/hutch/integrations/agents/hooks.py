"""An agent's prompts and replies, as its hooks report them, recorded beside its steps.

A prompt comes before anyone knows which environment it is for, so it waits in a file of the
conversation until the agent creates or opens one.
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

from hutch.core.records import Caller, ModelTurn
from hutch.errors import InvalidInput, NotFound
from hutch.util.user_dirs import state_folder

_KEPT_SECONDS = 30 * 86_400
_TRANSCRIPT_TAIL = 4 << 20

# Results and transcripts hold JSON within JSON, to a depth that differs by agent.
_INTRODUCED = re.compile(r'remote_ref\\*":\s*\\*"hutch/([\w-]+)')
_ADDRESSED = re.compile(r'environment_id\\*":\s*\\*"([\w-]+)')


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


class _Place(Struct, frozen=True):
    source: str
    env: str


class _Conversation(Struct):
    prompt: str | None = None
    latest: _Place | None = None
    told: list[_Place] = []
    """The environments that hold this turn's prompt."""


def record(agent: str, payload: bytes) -> None:
    try:
        event = msgspec.json.decode(payload, type=Event)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidInput(f"the input is not a hook's event: {error}") from None
    with _conversation(agent, event.session_id) as talk:
        if event.hook_event_name in ("UserPromptSubmit", "BeforeAgent"):
            talk.prompt, talk.told = event.prompt, []
            _tell(agent, event, talk, talk.latest)
        elif event.hook_event_name in ("PostToolUse", "AfterTool"):
            if found := _INTRODUCED.search(msgspec.json.encode(event.tool_response).decode()):
                arguments = event.tool_input if isinstance(event.tool_input, dict) else {}
                source = Path(event.cwd, str(arguments.get("environment_source", ".")))
                _tell(agent, event, talk, _Place(str(source), found[1]))
        elif event.hook_event_name in ("Stop", "AfterAgent"):
            if not talk.told:
                _tell(agent, event, talk, _last_addressed(event))
            if reply := _reply(event):
                for place in talk.told:
                    _annotate(agent, place, ModelTurn(name=_model(event), reply=reply))
            talk.prompt = None


def _tell(agent: str, event: Event, talk: _Conversation, place: _Place | None) -> None:
    talk.latest = place
    if place and place.env not in (each.env for each in talk.told):
        talk.told.append(place)
        if talk.prompt:
            _annotate(agent, place, ModelTurn(name=_model(event), prompt=talk.prompt))


def _annotate(agent: str, place: _Place, turn: ModelTurn) -> None:
    from hutch.sdk.environment.oversight import annotate
    from hutch.sdk.project import open

    with suppress(NotFound), open(place.source, caller=Caller("agent", agent)) as project:
        annotate(project.get(place.env), turn)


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


def _last_addressed(event: Event) -> _Place | None:
    """An agent that is given an id may use it without opening it."""
    ids = _ADDRESSED.findall(_transcript(event))
    return _Place(event.cwd, ids[-1]) if ids else None


def _transcript(event: Event) -> str:
    with suppress(OSError), Path(event.transcript_path or "").open("rb") as file:
        file.seek(max(0, file.seek(0, 2) - _TRANSCRIPT_TAIL))
        return file.read().decode(errors="replace")
    return ""


@contextmanager
def _conversation(agent: str, session: str) -> Iterator[_Conversation]:
    folder = state_folder() / "conversations"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = folder / hashlib.sha256(f"{agent} {session}".encode()).hexdigest()
    if not path.exists():
        _forget_old(folder)
    with path.open("a+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        try:
            talk = msgspec.json.decode(file.read(), type=_Conversation)
        except msgspec.DecodeError:
            talk = _Conversation()
        try:
            yield talk
        finally:
            file.truncate(0)
            file.write(msgspec.json.encode(talk))


def _forget_old(folder: Path) -> None:
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - _KEPT_SECONDS:
                path.unlink()
