"""An agent's program that waits between prompts. Only its turns spend minutes or get blocked."""

import time

from hutch.core.records import EndedBy
from hutch.wire.channel import Channel
from hutch.worker.environments.environment import Environment

_CHARGE_SECONDS = 1


def follow_turn(env: Environment, channel: Channel) -> None:
    """Returns when the channel closes."""
    env.policy.status.before_turn()
    _charge(env, channel)
    env.policy.status.after_turn()


def is_between_turns(env: Environment) -> bool:
    steps = list(env.live.jobs.values())
    is_alone = bool(steps) and all(step.has_turns for step in steps) and env.services.is_empty
    return is_alone and not any(list(env.live.agents.values()))


def _charge(env: Environment, channel: Channel) -> None:
    """Such programs are ended once the minutes are spent."""
    budget, last, is_over = env.policy.budget, time.monotonic(), False
    while not is_over:
        is_over = channel.wait_closed(_CHARGE_SECONDS)
        if env.is_deleted:
            return
        started, last = last, time.monotonic()
        if not env.metadata.paused:
            budget.charge_seconds(last - started)
        if budget.exhausted(["minutes"]):
            for job, step in list(env.live.jobs.items()):
                if step.has_turns:
                    job.kill(EndedBy.BUDGET)
