"""Starting a run on the runner, and resuming it after the worker restarts."""

from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from hutch.agent.continuation import replace_interrupted_run
from hutch.agent.endpoint import resolve_endpoint
from hutch.agent.jobs import MAX_TURNS, Job, plan_in, prepare_job
from hutch.core.model_endpoint import ModelChoice
from hutch.core.records import Caller
from hutch.errors import Damaged, InvalidInput
from hutch.functions.modules.sources import read_user_modules
from hutch.functions.scope import ModuleSource, Scope
from hutch.sdk.environment import Environment, connection_of
from hutch.sdk.project import project_of
from hutch.util.files import write_atomically
from hutch.wire.messages.runs import GetRunState, StartRun


class DetachedRun(Struct, frozen=True, kw_only=True):
    """All that a run needs where there is no checkout. The client stores it, without the key."""

    project: str
    env: str
    caller: Caller = msgspec.field(name="by")
    job: Job
    deps: bool = False
    stdlib: bool = False
    modules: tuple[ModuleSource, ...] = ()
    resumed: bool = False
    """It was interrupted, and is started again."""
    after_step: int = 0
    """The environment's newest step when the run first started."""


def detach(
    env: Environment,
    prompt: str,
    *,
    model: ModelChoice = None,
    agent: str | None = None,
    scope: Scope | None = None,
    max_turns: int = MAX_TURNS,
    resume: bool = False,
) -> None:
    """Start a run on the environment's runner and return. `env.wait()` waits for its end."""
    job = plan_in(env, prompt, model=model, agent=agent, max_turns=max_turns, resume=resume)
    start_detached_run(env, job, scope or Scope())


def check_scope(scope: Scope) -> None:
    if scope.host or scope.inputs or scope.outputs:
        raise InvalidInput(
            "a detached run cannot have the host scope, inputs or outputs",
            hint="It goes on without this machine. Leave out --host, or --detach.",
        )


def start_detached_run(env: Environment, job: Job, scope: Scope) -> None:
    check_scope(scope)
    job = prepare_job(env, job)
    if job.resume:
        replace_interrupted_run(env)
    run = DetachedRun(
        project=env.project.id,
        env=env.id,
        caller=env.caller,
        job=job,
        after_step=env.inspect().step,
        deps=scope.deps,
        stdlib=scope.stdlib,
        modules=() if job.agent else read_user_modules(env.project, deps=scope.deps),
    )
    _start(env, run)
    # Kept on this side: a worker must not be the one to say where a key is sent.
    keyless = job.endpoint and replace(job.endpoint, key=None)
    file = _run_file(env)
    file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    write_atomically(file, msgspec.msgpack.encode(replace(run, job=replace(job, endpoint=keyless))))
    _remove_stale_run_files(env)


def resume_run(env: Environment) -> bool:
    """Fetch the key again for a run that was interrupted, and let it go on. False if none was."""
    connection = connection_of(env)
    if connection.call(connection.request(GetRunState)) != "interrupted":
        return False
    try:
        run = msgspec.msgpack.decode(_run_file(env).read_bytes(), type=DetachedRun)
    except (OSError, msgspec.DecodeError):
        raise Damaged(
            f"the run in {env.id} was interrupted, and this machine has no note of it",
            hint=f"Start it again with `hutch run --env {env.id} --detach PROMPT`.",
        ) from None
    endpoint = run.job.endpoint and resolve_endpoint(env.project, run.job.endpoint.model)
    job = prepare_job(env, replace(run.job, endpoint=endpoint))
    _start(env, replace(run, job=job, resumed=True))
    return True


def _start(env: Environment, run: DetachedRun) -> None:
    connection = connection_of(env)
    connection.call(connection.request(StartRun, job=msgspec.msgpack.encode(run)))


def _run_file(env: Environment) -> Path:
    return env.project.home / "runs" / env.project.id / env.id


def _remove_stale_run_files(env: Environment) -> None:
    project = project_of(env)
    existing = {summary.id for summary in project.list()}
    for file in () if project.unreachable else _run_file(env).parent.iterdir():
        if file.name not in existing:
            file.unlink(missing_ok=True)
