"""A task and who is to do it, checked and complete before any environment is touched."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from hutch.agent.endpoint import (
    Endpoint,
    ModelChoice,
    choose_model,
    endpoint_for,
    reach,
    require_name,
)
from hutch.agent.profiles import Profile, read_agent
from hutch.agent.programs import bring_program
from hutch.core.config import Model
from hutch.core.providers import PROVIDERS
from hutch.core.text import size_text
from hutch.errors import InvalidInput, Paused
from hutch.wire.connection import Call
from hutch.wire.messages.environments import Attend
from hutch.wire.messages.runs import AdmitTurn

if TYPE_CHECKING:
    from hutch.sdk.environment import Environment
    from hutch.sdk.project import Project

MOST_TURNS = 500

_LONGEST_ARGUMENT = 120 << 10
_SUBSCRIPTION = "CLAUDE_CODE_OAUTH_TOKEN"


class Job(Struct, frozen=True, kw_only=True):
    prompt: str
    endpoint: Endpoint | None
    """None for a command that is lent no model."""
    agent: str | None = None
    """None is Hutch's own loop."""
    program: str | None = None
    """What starts the agent inside, once it has been brought in."""
    max_turns: int = MOST_TURNS

    @property
    def worker(self) -> str:
        """Who does it, for people."""
        program = read_agent(self.agent)[0].name if self.agent else None
        names = program, self.endpoint.model.name if self.endpoint else None
        return " with ".join(filter(None, names))


def plan(
    project: "Project",
    prompt: str,
    *,
    model: ModelChoice = None,
    agent: str | None = None,
    max_turns: int = MOST_TURNS,
    interactive: bool = False,
) -> Job:
    if prompt or not interactive:
        prompt = check_prompt(prompt)
    if agent is None:
        return Job(prompt=prompt, endpoint=endpoint_for(project, model), max_turns=max_turns)
    profile, _ = read_agent(agent)
    if len(prompt.encode()) > _LONGEST_ARGUMENT:
        raise InvalidInput(
            f"an agent's prompt can have at most {size_text(_LONGEST_ARGUMENT)}",
            hint="Put the text in a file of the repository, and name that in the prompt.",
        )
    if isinstance(model, Endpoint):
        return Job(prompt=prompt, endpoint=model, agent=agent)
    chosen = choose_model(project, model, profile.provider)
    return Job(prompt=prompt, endpoint=_endpoint_of(profile, project, chosen), agent=agent)


def make_ready(env: "Environment", job: Job) -> Job:
    """Meet every obstacle that there is before the work begins.

    This also hands the worker any secrets that it lacks, which a detached run could not fetch.
    """
    with suppress(Paused):
        admit(env, job.endpoint)
    if not job.agent or job.program:
        return job
    return replace(job, program=bring_program(env, read_agent(job.agent)[0]))


def admit(env: "Environment", endpoint: Endpoint | None) -> None:
    """Raises while the environment is paused, or if its budget is spent or cannot be kept."""
    budget = env.call(env.request(AdmitTurn))
    if budget.usd is not None and endpoint and endpoint.model.name:
        endpoint.price().require()


def at_work(env: "Environment", *, busy: bool = True) -> Call[None]:
    """Until its block ends, the status is `working`, however long a turn or a command takes."""
    return env.connection.open(env.request(Attend, busy=busy))


def check_prompt(prompt: str) -> str:
    if not isinstance(prompt, str) or not prompt.strip():
        raise InvalidInput("the prompt is empty", hint="Say what the model should do.")
    if "\0" in prompt:
        raise InvalidInput("a prompt cannot hold a NUL character")
    return prompt.encode(errors="replace").decode()


def _endpoint_of(profile: Profile, project: "Project", model: Model) -> Endpoint | None:
    if profile.provider not in (None, model.provider):
        raise InvalidInput(
            f"{profile.name} speaks only the {profile.provider} API, not {model.provider}",
            hint="Choose another model, or another agent.",
        )
    usual = PROVIDERS[model.provider]
    if not (model.api_key or model.base_url or os.environ.get(usual.key_variable)):
        if profile.name == "claude" and os.environ.get(_SUBSCRIPTION):
            model = replace(model, api_key=f"env://{_SUBSCRIPTION}")
        elif not (profile.provider or profile.needs_model) and not (
            model.name or os.environ.get(usual.url_variable)
        ):
            return None
    return reach(project, require_name(model) if profile.needs_model else model)
