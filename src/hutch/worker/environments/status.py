"""An environment as clients see it."""

import time
from typing import TYPE_CHECKING

from msgspec.structs import asdict

from hutch.core.environments import Details, Status, Summary

if TYPE_CHECKING:
    from hutch.worker.environments.environment import Environment

_THINKING_SECONDS = 30
"""For this long after a step, a connected agent still counts as working."""


def status_of(env: "Environment") -> Status:
    if env.facts.paused:
        return "paused"
    held = env.guard.status()
    if held != "over budget" and any(list(env.attendants.values())):
        return "working"
    if held:
        return held
    is_thinking = env.attendants and time.monotonic() - env.agent_acted < _THINKING_SECONDS
    if env.running is not None or is_thinking:
        return "working"
    return "finished" if env.facts.finished else "idle"


def summary_of(env: "Environment") -> Summary:
    facts, state, running = env.facts, env.state, env.processes.running()
    ports = [port for process in running for port in process.info.ports]
    return Summary(
        id=env.id,
        title=facts.title,
        status=status_of(env),
        base_ref=env.base.ref,
        base_commit=env.base.commit,
        created=facts.created,
        updated=state.time,
        step=state.step,
        commit=state.commit,
        running=env.running,
        failure=env.facts.failure,
        ports=tuple(dict.fromkeys([*ports, *(facts.config.ports if running else ())])),
    )


def details_of(env: "Environment") -> Details:
    return Details(
        **asdict(summary_of(env)),
        base=env.base,
        record=env.state.record,
        config=env.config,
        image=env.image,
        parent=env.facts.parent,
    )
