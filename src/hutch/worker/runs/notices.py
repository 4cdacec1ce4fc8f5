"""What people said and changed in an environment, for the agent that works there."""

from hutch.core.notices import notice_texts
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.transaction import between_commits, flush


def take_notices(env: Environment) -> list[str]:
    """Each is given once."""
    if env.live.has_terminal:
        flush(env)
    if not env.notices:
        return []
    with between_commits(env):
        # In this order, `require_message_read` finds a message in one place or the other.
        env.update_metadata(last_notified=env.state.step)
        numbers, env.notices = env.notices, []
    return notice_texts([env.history.read_step(env.state.record, n) for n in numbers])
