"""Finding the run that a new one goes on from, and refusing those that it cannot."""

from hutch.agent.endpoint import choose_model
from hutch.agent.profiles import parse_agent
from hutch.core.conversations import RESUMABLE_AGENTS, LastRun
from hutch.core.model_endpoint import ModelChoice
from hutch.core.text import one_line
from hutch.errors import InvalidInput, NotFound, Refused
from hutch.sdk.environment import Environment, connection_of
from hutch.wire.messages.runs import FindLastRun, ReplaceInterruptedRun

_LOOP = "Hutch's loop"


def last_run(env: Environment) -> LastRun | None:
    connection = connection_of(env)
    return connection.call(connection.request(FindLastRun))


def run_to_continue(env: Environment, agent: str | None = None) -> LastRun:
    """The last run, if it can go on. With `agent`, it must be a run of that program."""
    start = f"Start a new one with `hutch run --env {env.id} PROMPT`; the files stay as they are."
    wanted = parse_agent(agent)[0] if agent else None
    if wanted and wanted.short_name not in RESUMABLE_AGENTS:
        raise _cannot_resume(wanted.short_name, start)
    if not (last := last_run(env)):
        raise NotFound(f"{env.id} has no conversation to continue", hint=start)
    if wanted and wanted.short_name != last.agent:
        raise InvalidInput(
            f"the last run in {env.id} was by {one_line(last.agent or _LOOP)}, "
            f"whose conversation {wanted.short_name} cannot read",
            hint="Leave out --agent to go on with it, or --continue to start a new one.",
        )
    if last.agent and last.agent not in RESUMABLE_AGENTS:
        raise _cannot_resume(one_line(last.agent), start)
    if last.is_session_lost:
        raise NotFound(
            f"the session of {last.agent} is gone, since {env.id} was rebuilt or pulled after it",
            hint=start,
        )
    return last


def conversation_to_continue(env: Environment) -> LastRun:
    if (last := run_to_continue(env)).agent:
        raise InvalidInput(
            f"the last run in {env.id} was by {last.agent}, whose conversation {_LOOP} cannot read",
            hint=f"Go on with `hutch run --env {env.id} --continue PROMPT`, or with `run_agent`.",
        )
    return last


def refuse_if_active(env: Environment, last: LastRun) -> None:
    if last.is_active:
        raise Refused(
            f"the run in {env.id} is still at work",
            hint=f"`hutch say {env.id} TEXT` speaks to it, and `hutch wait {env.id}` waits for it.",
        )


def model_after(env: Environment, last: LastRun, model: ModelChoice) -> ModelChoice:
    """The last run's model is used only if the user has chosen none."""
    return model if model or choose_model(env.project, None).name else last.model


def replace_interrupted_run(env: Environment) -> None:
    """Otherwise the environment would stay paused, and `resume` would start a second run."""
    connection = connection_of(env)
    connection.call(connection.request(ReplaceInterruptedRun))


def _cannot_resume(name: str, start: str) -> InvalidInput:
    return InvalidInput(
        f"{name} cannot resume a conversation",
        hint=f"{_LOOP}, {', '.join(RESUMABLE_AGENTS)} can. {start}",
    )
