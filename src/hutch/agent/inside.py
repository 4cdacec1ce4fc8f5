"""Running the user's own agent wholly inside an environment, with its key outside."""

import posixpath
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hutch.agent.endpoint import ModelChoice
from hutch.agent.jobs import Job, admit, at_work, make_ready, plan
from hutch.agent.profiles import Brief, read_agent
from hutch.core.records import Caller, Step
from hutch.sdk.environment import Environment
from hutch.wire.connection import Call
from hutch.wire.messages.base import Stream
from hutch.wire.messages.commands import Command, Run
from hutch.wire.messages.runs import LendModel, LentModel

OnOutput = Callable[[Stream, bytes], object]


def run_agent(
    env: Environment,
    agent: str,
    prompt: str,
    *,
    model: ModelChoice = None,
    on_output: OnOutput | None = None,
) -> Step:
    """Run `codex`, `claude`, `gemini`, `opencode`, `goose` or a command line until it ends.

    Its failure is in the step's `exit_code`. Raises `OverBudget` if a budget stopped it.
    """
    return Visit(env, plan(env.project, prompt, model=model, agent=agent)).run(on_output)


class Visit:
    """One run of an agent."""

    def __init__(self, env: Environment, job: Job) -> None:
        self._job = job = make_ready(env, job)
        self._program = job.program or ""
        self._profile, self._words = read_agent(job.agent or "")
        self._env = env.acting_as(Caller("agent", posixpath.basename(self._profile.name)))
        self._call: Call[Step] | None = None

    def run(self, on_output: OnOutput | None = None) -> Step:
        def talk(call: Call[Step]) -> Step:
            self._call = call
            for stream, data in call:
                if on_output and stream in (Stream.DATA, Stream.STDERR):
                    on_output(stream, data)
            return call.result()

        with self._starting(interactive=False) as command:
            request = self._env.request(Run, command=command, shared=True)
            return self._judge(self._env.exchange(request, talk, repeatable=lambda: False))

    def run_on_terminal(self) -> Step:
        from hutch.client.host.terminal import attach

        with self._starting(interactive=True) as command:
            return self._judge(attach(self._env, command))

    def cancel(self) -> None:
        """From any thread: end the agent, keeping what it wrote."""
        if self._call:
            self._call.cancel()

    def _judge(self, step: Step) -> Step:
        """Name the budget, if that is what the agent ended on."""
        if step.exit_code != 0 or step.ended_by:
            admit(self._env, self._job.endpoint)
        return step

    @contextmanager
    def _starting(self, *, interactive: bool) -> Iterator[Command]:
        job, endpoint = self._job, self._job.endpoint
        with at_work(self._env, busy=not interactive), self._loan() as loan:
            brief = Brief(
                prompt=job.prompt,
                words=self._words,
                interactive=interactive,
                provider=endpoint.model.provider if endpoint else "openai",
                model=endpoint.model.name if endpoint else None,
                url=loan.url,
                key=loan.placeholder,
                folder=posixpath.dirname(self._program),
                workdir=self._env.inspect().config.workdir,
                subscription=bool(endpoint and (endpoint.key or "").startswith("sk-ant-oat")),
            )
            yield self._command(brief)

    def _command(self, brief: Brief) -> Command:
        words, variables = self._profile.start(brief)
        text = shlex.join([self._profile.name, *self._words, *filter(None, [brief.prompt])])
        return Command(argv=[self._program, *words], text=text, variables=variables)

    @contextmanager
    def _loan(self) -> Iterator[LentModel]:
        endpoint = self._job.endpoint
        if not endpoint:
            yield LentModel("", "")
            return
        request = self._env.request(LendModel, base_url=endpoint.url, key=endpoint.key)
        with self._env.connection.open(request) as call:
            yield next(call.items(LentModel))
