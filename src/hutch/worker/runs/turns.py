"""The budget's minutes for an agent's program that waits between prompts. Only its turns count."""

import time

from hutch.core.records import EndedBy
from hutch.wire.channel import Channel
from hutch.worker.environments.environment import Environment

_CHARGE_SECONDS = 1


def charge_turn(env: Environment, channel: Channel) -> None:
    """Returns when the channel closes. Such programs are ended once the minutes are spent."""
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
