"""An environment as clients see it."""

import time

from msgspec.structs import asdict

from hutch.core.environments import Details, Status, Summary
from hutch.worker.environments.environment import Environment

_THINKING_SECONDS = 30
"""For this long after a step, a connected agent still counts as working."""


def status_of(env: Environment) -> Status:
    if env.metadata.paused:
        return "paused"
    live, blocked = env.live, env.policy.status.current()
    if blocked != "over budget" and any(list(live.agents.values())):
        return "working"
    if blocked:
        return blocked
    is_thinking = live.agents and time.monotonic() - live.last_agent_step < _THINKING_SECONDS
    if live.foreground is not None or is_thinking:
        return "working"
    return "finished" if env.metadata.finished else "idle"


def summary_of(env: Environment) -> Summary:
    metadata, state, running = env.metadata, env.state, env.processes.running()
    ports = [port for process in running for port in process.info.ports]
    return Summary(
        id=env.id,
        title=metadata.title,
        status=status_of(env),
        base_ref=metadata.base.ref,
        base_commit=metadata.base.commit,
        dirty_commit=metadata.base.dirty,
        created=metadata.created,
        updated=state.time,
        step=state.step,
        commit=state.commit,
        running=env.live.foreground,
        failure=metadata.failure,
        last_words=env.last_words or None,
        last_check=metadata.last_check,
        config_folder=metadata.config.config_folder,
        parent=metadata.parent,
        assigned=metadata.assigned,
        ports=tuple(dict.fromkeys([*ports, *(metadata.config.ports if running else ())])),
    )


def details_of(env: Environment) -> Details:
    return Details(
        **asdict(summary_of(env)),
        base=env.metadata.base,
        record=env.state.record,
        config=env.config,
        image=env.recipe.image,
        install_failure=env.metadata.install_failure,
    )
