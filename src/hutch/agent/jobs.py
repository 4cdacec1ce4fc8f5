"""A prompt with the model or agent that runs it, checked before any environment is touched."""

import os
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from hutch.agent.continuation import model_after, refuse_if_active, run_to_continue
from hutch.agent.endpoint import choose_model, endpoint_for, require_name, resolve_endpoint
from hutch.agent.profiles import Profile, parse_agent
from hutch.agent.programs.install import install_program
from hutch.core.config import Model
from hutch.core.model_endpoint import Endpoint, ModelChoice
from hutch.core.providers import PROVIDERS
from hutch.core.text import size_text
from hutch.errors import InvalidInput, Paused
from hutch.sdk.environment import Environment, ProjectLike, connection_of
from hutch.wire.messages.runs import AdmitTurn

MAX_TURNS = 500

_MAX_ARGUMENT_BYTES = 120 << 10
_SUBSCRIPTION_VARIABLE = "CLAUDE_CODE_OAUTH_TOKEN"


class Job(Struct, frozen=True, kw_only=True):
    """A detached run stores it, so the field names are part of a file format."""

    prompt: str
    endpoint: Endpoint | None
    """None for a command that is given no model."""
    agent: str | None = None
    """None is Hutch's own loop."""
    program: str | None = None
    """What starts the agent inside, once it is installed."""
    max_turns: int = MAX_TURNS
    resume: bool = False
    """Go on with the conversation of the environment's last run."""

    @property
    def label(self) -> str:
        """The agent and the model, such as `codex with gpt-6.1-sol`."""
        program = parse_agent(self.agent)[0].name if self.agent else None
        names = program, self.endpoint.model.name if self.endpoint else None
        return " with ".join(filter(None, names))


def plan(
    project: ProjectLike,
    prompt: str,
    *,
    model: ModelChoice = None,
    agent: str | None = None,
    max_turns: int = MAX_TURNS,
    interactive: bool = False,
) -> Job:
    if prompt or not interactive:
        prompt = check_prompt(prompt)
    if agent is None:
        return Job(prompt=prompt, endpoint=endpoint_for(project, model), max_turns=max_turns)
    profile, _ = parse_agent(agent)
    if len(prompt.encode()) > _MAX_ARGUMENT_BYTES:
        raise InvalidInput(
            f"an agent's prompt can have at most {size_text(_MAX_ARGUMENT_BYTES)}",
            hint="Put the text in a file of the repository, and name that in the prompt.",
        )
    if isinstance(model, Endpoint):
        return Job(prompt=prompt, endpoint=model, agent=agent)
    chosen = choose_model(project, model, profile.provider)
    return Job(prompt=prompt, endpoint=_endpoint_of(profile, project, chosen), agent=agent)


def plan_in(
    env: Environment,
    prompt: str,
    *,
    model: ModelChoice = None,
    agent: str | None = None,
    max_turns: int = MAX_TURNS,
    interactive: bool = False,
    resume: bool = False,
) -> Job:
    """Like `plan`. With `resume`, the agent is by default the one of the last run."""
    if resume:
        last = run_to_continue(env, agent)
        refuse_if_active(env, last)
        agent, model = agent or last.agent, model_after(env, last, model)
    job = plan(
        env.project, prompt, model=model, agent=agent, max_turns=max_turns, interactive=interactive
    )
    return replace(job, resume=resume)


def with_install_failure(job: Job, failure: str) -> Job:
    """The job for an environment whose `install` has failed. An empty prompt stays empty."""
    note = (
        "The project's install commands failed in this environment, so it is not ready. "
        "Fix that first if the task needs it, and say in your account what was wrong."
    )
    told = "\n\n".join([job.prompt, note, failure.replace("\0", "")])
    return replace(job, prompt=told) if job.prompt else job


def prepare_job(env: Environment, job: Job) -> Job:
    """Check the budget and install the agent, so that errors come before the work begins.

    This also gives the worker any secrets that it lacks, which a detached run could not fetch.
    """
    with suppress(Paused):
        admit_turn(env, job.endpoint)
    if not job.agent or job.program:
        return job
    return replace(job, program=install_program(env, parse_agent(job.agent)[0]))


def admit_turn(env: Environment, endpoint: Endpoint | None) -> None:
    """Raises while the environment is paused, or if its budget is spent or cannot be enforced."""
    connection = connection_of(env)
    budget = connection.call(connection.request(AdmitTurn))
    if budget.usd is not None and endpoint and endpoint.model.name:
        endpoint.price().require()


def check_prompt(prompt: str) -> str:
    if not isinstance(prompt, str) or not prompt.strip():
        raise InvalidInput("the prompt is empty", hint="Say what the model should do.")
    if "\0" in prompt:
        raise InvalidInput("a prompt cannot hold a NUL character")
    return prompt.encode(errors="replace").decode()


def _endpoint_of(profile: Profile, project: ProjectLike, model: Model) -> Endpoint | None:
    if profile.provider not in (None, model.provider):
        raise InvalidInput(
            f"{profile.name} speaks only the {profile.provider} API, not {model.provider}",
            hint="Choose another model, or another agent.",
        )
    provider = PROVIDERS[model.provider]
    if not (model.api_key or model.base_url or os.environ.get(provider.key_variable)):
        if profile.name == "claude" and os.environ.get(_SUBSCRIPTION_VARIABLE):
            model = replace(model, api_key=f"env://{_SUBSCRIPTION_VARIABLE}")
        elif not (profile.provider or profile.needs_model) and not (
            model.name or os.environ.get(provider.url_variable)
        ):
            return None
    return resolve_endpoint(project, require_name(model) if profile.needs_model else model)
