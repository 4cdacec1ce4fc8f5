"""Running the user's own agent wholly inside an environment, with its key outside."""

import posixpath
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from hutch.agent.continuation import last_run, replace_interrupted_run
from hutch.agent.instructions import describe_checks
from hutch.agent.jobs import Job, admit_turn, plan_in, prepare_job
from hutch.agent.profiles import PROFILES, LaunchOptions, parse_agent
from hutch.core.model_endpoint import ModelChoice
from hutch.core.records import Actor, Caller, Step
from hutch.core.streams import OnOutput, Stream
from hutch.errors import Error, Paused
from hutch.sdk.activity import mark_agent_connected
from hutch.sdk.commands import Cancellable, run_stream
from hutch.sdk.environment import Environment, connection_of
from hutch.wire.connection import Call
from hutch.wire.messages.commands import Command, Run
from hutch.wire.messages.runs import GrantModelAccess, ModelAccess, OverseeAgent

_CHECKS = (
    "[Hutch] These checks judge your work, in a clean copy without the files that git ignores. "
    "Run them before you finish."
)


def run_agent(
    env: Environment,
    agent: str,
    prompt: str,
    *,
    model: ModelChoice = None,
    on_output: OnOutput | None = None,
    resume: bool = False,
) -> Step:
    """Run `codex`, `claude`, `gemini`, `opencode`, `goose` or a command line until it ends.

    Its failure is in the step's `exit_code`. Raises `OverBudget` if a budget stopped it.
    With `resume`, it goes on with its session from the environment's last run.
    """
    job = plan_in(env, prompt, model=model, agent=agent, resume=resume)
    return AgentRun(env, job).run(on_output)


class AgentRun:
    """One run of an agent."""

    def __init__(self, env: Environment, job: Job) -> None:
        if job.resume:
            replace_interrupted_run(env)
            missed = last.missed if (last := last_run(env)) else []
            prompts = [*(f"[Hutch] {each}" for each in missed), job.prompt]
            job = replace(job, prompt="\n\n".join(prompts).strip())
        self.job = job = prepare_job(env, job)
        self._program = job.program or ""
        self._profile, self._arguments = parse_agent(job.agent or "")
        self.env = env.acting_as(Caller(Actor.AGENT, self._profile.short_name))
        """With the agent as its caller."""
        self._connection = connection_of(self.env)
        self._call: Cancellable | None = None

    def run(self, on_output: OnOutput | None = None) -> Step:
        def forward_output(call: Call[Step]) -> Step:
            self._call = call
            for stream, data in call:
                if on_output and stream in (Stream.DATA, Stream.STDERR):
                    on_output(stream, data)
            return call.result()

        with self._running(interactive=False) as command:
            request = self._connection.request(Run, command=command, shared=True, is_agent=True)
            return self._check_budget(
                self._connection.exchange(request, forward_output, repeatable=lambda: False)
            )

    def run_on_terminal(self) -> Step:
        from hutch.sdk.terminal import attach

        with self._running(interactive=True) as command:
            return self._check_budget(attach(self._connection, command))

    def serve(self, input: Iterable[bytes], on_output: OnOutput) -> Step:
        """Run it as a server of the Agent Client Protocol, until its input or the program ends."""

        def on_start(call: Cancellable) -> None:
            self._call = call

        with self._running(interactive=True, acp=True) as command:
            step = run_stream(
                self._connection, command, input, on_output, is_agent=True, on_start=on_start
            )
            return self._check_budget(step)

    def cancel(self) -> None:
        """From any thread: end the agent, keeping what it wrote."""
        if self._call:
            self._call.cancel()

    def _check_budget(self, step: Step) -> Step:
        """Raises `OverBudget` if that is why the agent failed."""
        if step.exit_code != 0 or step.ended_by:
            with suppress(Paused):
                admit_turn(self.env, self.job.endpoint)
        return step

    @contextmanager
    def _running(self, *, interactive: bool, acp: bool = False) -> Iterator[Command]:
        job, endpoint = self.job, self.job.endpoint
        with (
            mark_agent_connected(self.env, busy=not interactive),
            self._model_access() as access,
            self._connection.worker.open(
                self._connection.request(
                    OverseeAgent, placeholder=access.placeholder, has_prompts=acp
                )
            ) as oversight,
        ):
            next(oversight.items(bool))
            options = LaunchOptions(
                prompt=self._full_prompt(),
                arguments=self._arguments,
                interactive=interactive,
                provider=endpoint.model.provider if endpoint else "openai",
                model=endpoint.model.name if endpoint else None,
                url=access.url,
                key=access.placeholder,
                folder=posixpath.dirname(self._program),
                workdir=self.env.inspect().config.workdir,
                subscription=bool(endpoint and (endpoint.key or "").startswith("sk-ant-oat")),
                project_settings=self._project_settings(),
                resume=job.resume,
                acp=acp,
            )
            yield self._command(options)

    def _full_prompt(self) -> str:
        """Any other command gets the prompt as it was given, since it may not be for a model."""
        prompt = self.job.prompt
        if prompt and self._profile.short_name in PROFILES:
            return "\n\n".join(filter(None, [prompt, describe_checks(self.env, _CHECKS)]))
        return prompt

    def _project_settings(self) -> str:
        with suppress(Error):
            if path := self._profile.settings_file:
                return self.env.read(path)
        return ""

    def _command(self, options: LaunchOptions) -> Command:
        arguments, variables = self._profile.start(options)
        text = shlex.join([self._profile.name, *self._arguments, *filter(None, [self.job.prompt])])
        return Command(argv=[self._program, *arguments], text=text, variables=variables)

    @contextmanager
    def _model_access(self) -> Iterator[ModelAccess]:
        endpoint = self.job.endpoint
        if not endpoint:
            yield ModelAccess("", "")
            return
        request = self._connection.request(
            GrantModelAccess, base_url=endpoint.url, key=endpoint.key
        )
        with self._connection.worker.open(request) as call:
            yield next(call.items(ModelAccess))
