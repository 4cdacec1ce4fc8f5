"""One task in several environments at once, by one model or by several."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import cycle
from typing import NamedTuple

from hutch.agent.inside import AgentRun
from hutch.agent.jobs import MAX_TURNS, Job, plan_in
from hutch.agent.transcript import Listener
from hutch.core.checks import Check
from hutch.core.model_endpoint import ModelChoice
from hutch.core.records import Step
from hutch.core.streams import OnOutput
from hutch.core.text import one_line
from hutch.errors import Error
from hutch.functions.scope import Scope
from hutch.sdk.environment import Environment


@dataclass
class Attempt:
    env: Environment
    job: Job
    text: str = ""
    """The model's final reply, or the end of the agent's output."""
    error: Error | None = None
    checks: list[Check] = field(default_factory=list)
    """The results of the project's checks on its work, once they have been run."""


def run_each(
    envs: Sequence[Environment],
    prompt: str,
    *,
    models: Sequence[ModelChoice] = (),
    agent: str | None = None,
    scope: Scope | None = None,
    max_turns: int = MAX_TURNS,
    resume: bool = False,
) -> list[Attempt]:
    """Give each environment the next of `models`, in turn. A failure stops only its own attempt."""
    attempts = [
        Attempt(
            env, plan_in(env, prompt, model=model, agent=agent, max_turns=max_turns, resume=resume)
        )
        for env, model in zip(envs, cycle(models or [None]))
    ]
    run_attempts(attempts, scope, lambda attempt: (Listener(), None))
    return attempts


def run_attempts(
    attempts: Sequence[Attempt],
    scope: Scope | None,
    observers: Callable[[Attempt], tuple[Listener, OnOutput | None]],
) -> None:
    """Fills in each attempt. An interrupt cancels them all, and waits until their work is kept."""
    with ExitStack() as stack:
        # One by one, since each may import libraries, fetch a program or send it.
        tasks = [_prepare(each, scope, *observers(each), stack) for each in attempts]
        pool = stack.enter_context(ThreadPoolExecutor(max(1, len(tasks))))
        futures = [pool.submit(task.work) for task in tasks]
        try:
            wait(futures)
        finally:
            # Repeatedly, because cancelling has no effect on a task that has not begun yet.
            while wait(futures, timeout=0.1).not_done:
                for task in tasks:
                    task.cancel()
    for attempt, future in zip(attempts, futures, strict=True):
        try:
            future.result()
        except Error as error:
            attempt.error = error


class _Task(NamedTuple):
    work: Callable[[], None]
    cancel: Callable[[], None]


def _prepare(
    attempt: Attempt,
    scope: Scope | None,
    listener: Listener,
    on_output: OnOutput | None,
    stack: ExitStack,
) -> _Task:
    env, job = attempt.env, attempt.job
    if job.agent:
        agent_run = AgentRun(env, job)

        def run() -> None:
            step = agent_run.run(on_output)
            attempt.text = step.output
            require_success(job, step)

        return _Task(run, agent_run.cancel)

    from hutch.agent.conversation import Conversation

    chat = stack.enter_context(
        Conversation(
            env,
            scope=scope,
            model=job.endpoint,
            listener=listener,
            max_turns=job.max_turns,
            resume=job.resume,
        )
    )

    def run_conversation() -> None:
        attempt.text = chat.send(job.prompt).text

    return _Task(run_conversation, chat.cancel)


def needs_checks(env: Environment, *, failed: bool, start: str) -> bool:
    """Every run ends with the checks, unless it `failed` with the branch still at `start`."""
    return not failed or env.inspect().commit != start


def require_success(job: Job, step: Step) -> None:
    if step.exit_code != 0:
        how = f"was ended by {step.ended_by}" if step.ended_by else f"exited with {step.exit_code}"
        kept = f"Its work is kept. Step {step.step} of `hutch log` has its output."
        raise Error(f"{job.label} {how}", hint="\n".join([*map(one_line, step.notes), kept]))
