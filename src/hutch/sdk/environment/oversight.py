"""Looking in on an environment, and stepping in."""

from collections.abc import Mapping, Sequence
from contextlib import closing

from hutch.core.checks import Check as Check
from hutch.core.environments import Status
from hutch.core.records import ModelTurn, Step
from hutch.errors import InvalidInput, NotFound
from hutch.sdk.arguments import check_type
from hutch.sdk.environment.base import Handle
from hutch.sdk.environment.commands import Commands, make_command
from hutch.sdk.environment.lifecycle import Lifecycle
from hutch.wire.connection import Call
from hutch.wire.messages.commands import Annotate
from hutch.wire.messages.environments import Attend, Say, SetPaused, TakeNews


class Oversight(Commands, Lifecycle):
    def pause(self) -> None:
        """Turn the agent's calls away until `resume`. A command under way runs to its end."""
        self.call(self.request(SetPaused, paused=True))

    def resume(self) -> None:
        """Let the agent go on after `pause`."""
        self.call(self.request(SetPaused, paused=False))

    def say(self, text: str) -> Step:
        """Leave a message, which the agent gets with its next result."""
        if not isinstance(text, str) or not text.strip():
            raise InvalidInput("there is nothing to say", hint="Give the message as text.")
        return self.call(self.request(Say, text=text))

    def terminal(self, command: str | Sequence[str] = (), *, explanation: str = "") -> Step:
        """Join this process's terminal to a shell inside. What is changed there becomes a step."""
        from hutch.client.host.terminal import attach

        return attach(self, make_command(command), explanation=explanation)

    def wait(self, *until: Status, timeout: float | None = None) -> Status:
        """The next status other than `working`, or the first that is one of `until`."""
        from hutch.sdk.watcher import wait_for

        for status in until:
            check_type("until", status, Status)
        check_type("timeout", timeout, float | None)
        with closing(wait_for(self.project, [self.id], until, timeout)) as arrivals:
            summary = next(arrivals).summary
        if summary is None:
            raise NotFound(f"environment {self.id} was deleted")
        return summary.status

    def check(
        self, checks: Mapping[str, str] | None = None, *, step: int | None = None
    ) -> list[Check]:
        """Run the checks of the user's config in a fork, which is then thrown away."""
        checks = self.project.config().checks if checks is None else checks
        check_type("checks", checks, dict[str, str])
        if not checks:
            return []
        fork = self.fork(step, temporary=True, explanation="Run the checks")
        try:
            return [self._run_check(fork, name, command) for name, command in checks.items()]
        finally:
            fork.delete(force=True)

    def _run_check(self, fork: Commands, name: str, command: str) -> Check:
        self.project.progress(f"Checking {self.id}: {command}")
        result = fork.run(command, explanation=f"Check {name}")
        code, step = result.exit_code, result.step
        return Check(name, command, code == 0, code, step.seconds, step.output)


# What an agent's front end does. None of it is part of the SDK.


def attend(env: Handle) -> Call[None]:
    """Say that an agent is at work, until the call is cancelled or the connection ends."""
    return env.connection.open(env.request(Attend))


def take_news(env: Handle) -> list[str]:
    return env.call(env.request(TakeNews))


def news_after_call(env: Handle) -> list[str]:
    """As `take_news`, which the reply to the call just made mostly says there is no need for."""
    may_have_news, env.may_have_notices = env.may_have_notices, True
    return take_news(env) if may_have_news else []


def annotate(env: Handle, turn: ModelTurn) -> Step:
    return env.call(env.request(Annotate, model=turn))
