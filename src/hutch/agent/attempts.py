"""One task in several environments at once, by one model or by several."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import cycle
from typing import NamedTuple

from hutch.agent.endpoint import ModelChoice
from hutch.agent.inside import OnOutput, Visit
from hutch.agent.jobs import MOST_TURNS, Job, plan
from hutch.agent.transcript import Listener
from hutch.core.records import Step
from hutch.core.text import one_line
from hutch.errors import Error
from hutch.functions.scope import Scope
from hutch.sdk.environment import Environment


@dataclass
class Attempt:
    env: Environment
    job: Job
    text: str = ""
    """The model's last words, or the end of the agent's output."""
    error: Error | None = None


def run_each(
    envs: Sequence[Environment],
    prompt: str,
    *,
    models: Sequence[ModelChoice] = (),
    agent: str | None = None,
    scope: Scope | None = None,
    max_turns: int = MOST_TURNS,
) -> list[Attempt]:
    """Give each environment the next of `models`, in turn. One's failure stops no other."""
    attempts = [
        Attempt(env, plan(env.project, prompt, model=model, agent=agent, max_turns=max_turns))
        for env, model in zip(envs, cycle(models or [None]))
    ]
    carry_out(attempts, scope, lambda attempt: (Listener(), None))
    return attempts


def carry_out(
    attempts: Sequence[Attempt],
    scope: Scope | None,
    audience: Callable[[Attempt], tuple[Listener, OnOutput | None]],
) -> None:
    """Fills in each attempt. An interrupt cancels them all, and waits until their work is kept."""
    with ExitStack() as stack:
        # One by one, since each may import libraries, fetch a program or send it.
        tasks = [_prepare(each, scope, *audience(each), stack) for each in attempts]
        pool = stack.enter_context(ThreadPoolExecutor(max(1, len(tasks))))
        futures = [pool.submit(task.work) for task in tasks]
        try:
            wait(futures)
        finally:
            # Again and again, because a task that has not begun yet takes no notice.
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
        visit = Visit(env, job)

        def run() -> None:
            step = visit.run(on_output)
            attempt.text = step.output
            require_success(job, step)

        return _Task(run, visit.cancel)

    from hutch.agent.conversation import Conversation

    chat = stack.enter_context(
        Conversation(
            env, scope=scope, model=job.endpoint, listener=listener, max_turns=job.max_turns
        )
    )

    def converse() -> None:
        attempt.text = chat.send(job.prompt).text

    return _Task(converse, chat.cancel)


def require_success(job: Job, step: Step) -> None:
    if step.exit_code != 0:
        how = f"was ended by {step.ended_by}" if step.ended_by else f"exited with {step.exit_code}"
        kept = f"Its work is kept. Step {step.step} of `hutch log` has its output."
        raise Error(f"{job.worker} {how}", hint="\n".join([*map(one_line, step.notes), kept]))
