"""Leaving a run to the runner, and taking it up again after a worker's restart."""

from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from hutch.agent.endpoint import ModelChoice, reach
from hutch.agent.jobs import MOST_TURNS, Job, make_ready, plan
from hutch.core.records import Caller
from hutch.errors import Damaged, InvalidInput
from hutch.functions.modules.sources import Source, gather
from hutch.functions.scope import Scope
from hutch.sdk.environment import Environment
from hutch.wire.messages.runs import GetRunState, StartRun


class Order(Struct, frozen=True, kw_only=True):
    """All that a run needs where there is no repository and no user."""

    project: str
    env: str
    by: Caller
    job: Job
    deps: bool = False
    stdlib: bool = False
    modules: tuple[Source, ...] = ()
    resumed: bool = False


def detach(
    env: Environment,
    prompt: str,
    *,
    model: ModelChoice = None,
    agent: str | None = None,
    scope: Scope | None = None,
    max_turns: int = MOST_TURNS,
) -> None:
    """Start a run on the environment's runner and return. `env.wait()` waits for its end."""
    job = plan(env.project, prompt, model=model, agent=agent, max_turns=max_turns)
    hand_over(env, job, scope or Scope())


def check_scope(scope: Scope) -> None:
    if scope.host or scope.inputs or scope.outputs:
        raise InvalidInput(
            "a detached run cannot have the host scope, inputs or outputs",
            hint="It goes on without this machine. Leave out --host, or --detach.",
        )


def hand_over(env: Environment, job: Job, scope: Scope) -> None:
    check_scope(scope)
    job = make_ready(env, job)
    order = Order(
        project=env.project.repository.id,
        env=env.id,
        by=env.caller,
        job=job,
        deps=scope.deps,
        stdlib=scope.stdlib,
        modules=() if job.agent else gather(env.project, deps=scope.deps),
    )
    _start(env, order)
    # Kept on this side: a worker must not be the one to say where a key is sent.
    keyless = job.endpoint and replace(job.endpoint, key=None)
    note = _note(env)
    note.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    note.write_bytes(msgspec.msgpack.encode(replace(order, job=replace(job, endpoint=keyless))))
    _forget_deleted(env)


def resume_run(env: Environment) -> bool:
    """Fetch the key again for a run that was interrupted, and let it go on. False if none was."""
    if env.call(env.request(GetRunState)) != "interrupted":
        return False
    try:
        order = msgspec.msgpack.decode(_note(env).read_bytes(), type=Order)
    except (OSError, msgspec.DecodeError):
        raise Damaged(
            f"the run in {env.id} was interrupted, and this machine has no note of it",
            hint=f"Start it again with `hutch run --env {env.id} --detach PROMPT`.",
        ) from None
    endpoint = order.job.endpoint and reach(env.project, order.job.endpoint.model)
    job = make_ready(env, replace(order.job, endpoint=endpoint))
    _start(env, replace(order, job=job, resumed=True))
    return True


def _start(env: Environment, order: Order) -> None:
    env.call(env.request(StartRun, job=msgspec.msgpack.encode(order)))


def _note(env: Environment) -> Path:
    return env.project.home / "runs" / env.project.repository.id / env.id


def _forget_deleted(env: Environment) -> None:
    living = {summary.id for summary in env.project.list()}
    for note in () if env.project.unreachable else _note(env).parent.iterdir():
        if note.name not in living:
            note.unlink(missing_ok=True)
