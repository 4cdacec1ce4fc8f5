"""Storing the conversations of Hutch's loop, and finding the run that can be continued.

A conversation is a chain of `model` steps. Each names the one before it, and has what the model
was sent in between as attachments. So forks and rewinds need no state of their own, and secrets
are masked as in any output. What has been sent since the newest step is in a file beside the
journal.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from hutch.core.conversations import RESUMABLE_AGENTS, Exchange, LastRun, Sent
from hutch.core.notices import notice_text
from hutch.core.records import Actor, Step, StepKind
from hutch.errors import Damaged
from hutch.util.files import write_atomically
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.registry import Registry
from hutch.worker.runs.notices import with_current_lines

_AGENT_STEPS = (StepKind.COMMAND, StepKind.TERMINAL, StepKind.BACKGROUND)


class _Unanswered(Struct):
    follows: int
    step: int
    """The environment's newest step when this was saved."""
    sent: Sent


def attachments_of(sent: Sent) -> dict[str, bytes]:
    """A file of plain text for each, since masking a secret could break any structure."""
    return {
        f"{kind}-{number}": text.encode()
        for kind, texts in (("result", sent.results), ("prompt", sent.prompts))
        for number, text in enumerate(texts, 1)
    }


def save_unanswered(env: Environment, follows: int, sent: Sent) -> None:
    scrub = env.policy.scrubber.text
    clean = Sent([*map(scrub, sent.results)], [*map(scrub, sent.prompts)])
    write_atomically(_file(env), msgspec.json.encode(_Unanswered(follows, env.state.step, clean)))


def last_run(env: Environment) -> LastRun | None:
    is_session_lost = is_inherited = False
    missed: list[str] = []
    for step in _steps_in_effect(env):
        if (is_loop := "follows" in step.details) or _is_agent_program(step):
            return LastRun(
                step=step.step,
                agent=None if is_loop else step.actor_name,
                model=_model_of(env, step) if is_loop else None,
                is_active=any(busy and not by.closed for by, busy in list(env.live.agents.items())),
                is_session_lost=is_session_lost and not is_loop,
                missed=missed[::-1],
            )
        is_rebuild = "setup" in step.details and step.details.get("rebuilt", True)
        is_session_lost |= step.kind == StepKind.PULL or is_rebuild
        is_inherited |= step.kind == StepKind.FORK
        if is_inherited and step.kind == StepKind.MESSAGE and step.actor == Actor.USER:
            missed.append(notice_text(with_current_lines(env, step)))
    return None


def read_conversation(registry: Registry, env: Environment, newest: int) -> Iterator[Exchange]:
    """From its start to the step `newest`, and then what was sent after that."""
    chain = list(_chain(env, newest))
    for step in reversed(chain):
        yield Exchange(_sent_before(env, step.step), step.model)
    yield Exchange(_sent_after(registry, env, chain[0]), None)


def how_to_go_on(env: Environment) -> list[str]:
    """A note for a message that no agent is there to get."""
    if any(not each.closed for each in list(env.live.agents)):
        return []
    last = last_run(env)
    if last and last.agent in (None, *RESUMABLE_AGENTS) and not last.is_session_lost:
        return [
            f"The run in {env.id} has ended, so the message is kept for the next one. "
            f"Go on with `hutch run --env {env.id} --continue PROMPT`."
        ]
    if last or env.metadata.finished:
        return [
            f"The agent has left {env.id}, so the message is kept for the next one. "
            f"Ask your agent to go on there, or start one with `hutch run --env {env.id} PROMPT`."
        ]
    return []


def _steps_in_effect(env: Environment) -> Iterator[Step]:
    """Newest first, without those that a rewind has undone."""
    state = env.state
    number = state.step
    while number > 0:
        (step,) = env.history.read_steps(state.record, [number])
        yield step
        number -= 1
        if step.kind == StepKind.REWIND:
            number = min(number, step.details.get("step", number))


def _is_agent_program(step: Step) -> bool:
    """On a terminal, and in older records, it is known by a command with the agent's name."""
    if step.actor != Actor.AGENT or step.kind not in _AGENT_STEPS or not step.actor_name:
        return False
    pattern = rf"(\S*/|'[^']*/)?{re.escape(step.actor_name)}'?( |$)"
    return step.details.get("agent_program") or bool(re.match(pattern, step.command or ""))


def _chain(env: Environment, number: int) -> Iterator[Step]:
    while number > 0:
        yield (step := env.history.read_step(env.state.record, number))
        number = min(step.details.get("follows", 0), number - 1)


def _model_of(env: Environment, newest: Step) -> str | None:
    turns = (step.model for step in _chain(env, newest.step) if step.model and step.model.name)
    return next((f"{turn.provider}:{turn.name}" for turn in turns), None)


def _sent_before(env: Environment, step: int) -> Sent:
    def texts(kind: str) -> Iterator[str]:
        for number in count(1):
            data = env.history.read_attachment(env.state.record, step, f"{kind}-{number}")
            if data is None:
                return
            yield data.decode(errors="replace")

    return Sent(list(texts("result")), list(texts("prompt")))


def _sent_after(registry: Registry, env: Environment, newest: Step) -> Sent:
    """The results that the newest turn's calls had when the history was left by a rewind or a
    fork, or else that they have now.
    """
    source: Environment | None = env
    until = env.state.step
    for step in _steps_in_effect(env):
        if step.step <= newest.step:
            break
        if source and (sent := _saved(source, newest, until)):
            return sent
        if step.kind == StepKind.REWIND:
            until = step.details.get("step", until)
        elif step.kind == StepKind.FORK:
            parent = step.details.get("parent", "").rpartition("@")[0]
            source, until = registry.find(env.project, parent), step.step - 1
    return (source and _saved(source, newest, until)) or Sent()


def _saved(env: Environment, newest: Step, until: int) -> Sent | None:
    with suppress(OSError, Damaged, msgspec.DecodeError):
        record = env.state.record
        if env.history.read_step(record, newest.step) != newest:
            return None  # Another environment has taken the parent's id.
        if until < env.state.step:
            following = env.history.read_step(record, until + 1)
            if following.details.get("follows") == newest.step:
                return replace(_sent_before(env, following.step), prompts=[])
        saved = msgspec.json.decode(_file(env).read_bytes(), type=_Unanswered)
        if saved.follows == newest.step and saved.step <= until:
            return saved.sent
    return None


def _file(env: Environment) -> Path:
    return env.folder / "unanswered.json"
