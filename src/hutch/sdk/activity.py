"""What is going on in an environment, for front ends that drive or show an agent."""

from hutch.client.connection.environment import observed_by as observed_by
from hutch.core.records import ModelTurn, Step
from hutch.sdk.commands import Cancellable
from hutch.sdk.environment import Environment, connection_of
from hutch.wire.messages.commands import ReadPartialOutput, RecordModelTurn
from hutch.wire.messages.environments import ConnectAgent, TakeNotices


def mark_agent_connected(
    env: Environment, *, busy: bool = False, is_turn: bool = False
) -> Cancellable:
    """Tell the worker that an agent is at work, until the call is cancelled or this process ends.

    With `busy`, the environment also counts as working between its steps. With `is_turn`, the time
    counts against its budget.
    """
    connection = connection_of(env)
    return connection.worker.open(connection.request(ConnectAgent, busy=busy, is_turn=is_turn))


def set_takes_notices(env: Environment, takes: bool) -> None:
    """While set, an agent's steps are refused until it has a message that came with a pause."""
    connection_of(env).takes_notices = takes


def take_notices(env: Environment) -> list[str]:
    """What the agent has not been told yet, such as the user's messages. Each is given once."""
    connection = connection_of(env)
    return connection.call(connection.request(TakeNotices))


def take_notices_after_call(env: Environment) -> list[str]:
    """Like `take_notices`, but with no request if the last reply said that there are none."""
    connection = connection_of(env)
    may_have_notices, connection.may_have_notices = connection.may_have_notices, True
    return take_notices(env) if may_have_notices else []


def record_model_turn(env: Environment, turn: ModelTurn) -> Step:
    connection = connection_of(env)
    return connection.call(connection.request(RecordModelTurn, model=turn))


def running_output(env: Environment) -> str:
    """The head and the tail of what the foreground command has printed so far."""
    connection = connection_of(env)
    return connection.call(connection.request(ReadPartialOutput))
