"""Listing the tools and calling one. Whatever goes wrong comes back as an error result."""

import logging
import math
import time
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from msgspec import Struct

from hutch.core.notices import appended, has_message
from hutch.core.records import Actor, Caller
from hutch.errors import Error, InvalidInput, NotFound, Paused
from hutch.functions.invocation import Invocation
from hutch.functions.objects import StartConversation
from hutch.functions.registry import Registry
from hutch.functions.scope import Scope
from hutch.functions.types import Parameter, Type
from hutch.integrations.agents.allowed_repositories import AllowedRepositories, RepositoryNotAllowed
from hutch.sdk.activity import observed_by, take_notices_after_call
from hutch.sdk.environment import Environment
from hutch.tools import commands, environments, files, functions, review
from hutch.tools.definition import Image, Tool, ToolDefinition, WithImage, read_arguments
from hutch.tools.session import OpenEnvironment, Session, ToolContext, current_invocation

_DEFINITIONS = [
    each
    for module in (environments, commands, files, review, functions)
    for each in vars(module).values()
    if isinstance(each, ToolDefinition)
]
_SELECTING_TOOLS = (environments.open_, environments.create, environments.list_)

_EXPLANATION = Parameter("explanation", Type("str", description="Why, in one sentence."), "''")
_SOURCE = Parameter(
    "environment_source", Type("str", description="Absolute path of the repository.")
)
_ID = Parameter("environment_id", Type("str", description="The environment's id."))

log = logging.getLogger(__name__)
log.addHandler(logging.NullHandler())  # Otherwise Python prints to stderr.


class _SharedArguments(Struct):
    """Every tool accepts these, even where its schema leaves them out."""

    explanation: str = ""
    environment_source: str | None = None
    environment_id: str | None = None


class ToolResult(NamedTuple):
    text: str
    is_error: bool = False
    needs_roots: bool = False
    """Nothing was done. The call may succeed once the client's roots are known."""
    image: Image | None = None
    has_message: bool = False
    """The text ends with notices, and one of them is a message from the user."""
    was_held: bool = False
    """It was refused because of a pause, or so that the agent reads a message first."""


class Toolbox:
    """Any number of threads may call at once. A `bound` one stays in its current environment."""

    def __init__(self, session: Session, *, bound: bool = False) -> None:
        self.session = session
        self._bound = bound
        self._definitions = {
            each.name: each for each in _DEFINITIONS if not (bound and each in _SELECTING_TOOLS)
        }

    @classmethod
    def of(
        cls,
        env: Environment,
        scope: Scope | None = None,
        start_conversation: StartConversation | None = None,
    ) -> Self:
        """The tools for work in one environment, without those that select another.

        Its steps are recorded as a model's, and are held to a model's rules, such as `pause`.
        """
        if env.caller.is_person:
            env = env.acting_as(Caller(Actor.MODEL))
        session = Session(
            AllowedRepositories(Path()),
            caller=env.caller,
            scope=scope,
            single_tenant=True,
            start_conversation=start_conversation,
        )
        session.current = session.open(env)
        return cls(session, bound=True)

    @property
    def registry(self) -> Registry:
        """The functions in scope for the current environment."""
        return self.session.environment(None, None).registry

    @cached_property
    def tools(self) -> list[Tool]:
        without = () if self.session.single_tenant else ("allow_replace",)
        return [
            each.describe(self._shared_parameters(each), without)
            for each in self._definitions.values()
        ]

    def call(
        self,
        name: str,
        arguments: Mapping[str, Any] | None,
        invocation: Invocation | None = None,
        *,
        arrived: float = math.inf,
    ) -> ToolResult:
        """`arrived` is the `time.monotonic` at which a call that may have been queued came in."""
        invocation = invocation or Invocation()
        opened: OpenEnvironment | None = None
        token = current_invocation.set(invocation)
        try:
            invocation.raise_if_cancelled()
            definition = self._find(name)
            arguments = _checked(arguments)
            definition.refuse_unknown(arguments, (_EXPLANATION, _SOURCE, _ID))
            shared = read_arguments(arguments, _SharedArguments)
            context = ToolContext(self.session, invocation, **shared)
            if self._bound:
                context.environment_source = context.environment_id = None
            own = read_arguments(arguments, definition.arguments)
            if definition.subject in ("environment", "review"):
                opened = context.opened
                if arrived < opened.message_given and not definition.read_only:
                    raise Paused(
                        "the user sent a message while this call waited, and nothing was done",
                        hint="It came with another result. Make the call again if it still fits.",
                    )
            is_agent = definition.subject == "environment"
            with observed_by(invocation), context.opened.in_use() if is_agent else nullcontext():
                answer = definition.run(context, **own)
            if isinstance(answer, WithImage):
                result = ToolResult(answer.text, image=answer.image)
            else:
                result = ToolResult(answer)
        except Error as error:
            needs_roots = isinstance(error, RepositoryNotAllowed)
            text = str(self._explained(error, opened))
            result = ToolResult(text, is_error=True, needs_roots=needs_roots)
            result = result._replace(was_held=isinstance(error, Paused))
        except Exception as error:
            log.exception("%s failed", name)
            result = ToolResult(f"Hutch failed: {type(error).__name__}: {error}", is_error=True)
        finally:
            current_invocation.reset(token)
        notices = _notices(opened, invocation)
        if opened and has_message(notices):
            opened.message_given = time.monotonic()
        text = self.session.pager.shorten(result.text) + appended(notices)
        return result._replace(text=text, has_message=has_message(notices))

    def close(self) -> None:
        self.session.close()

    def _explained(self, error: Error, opened: OpenEnvironment | None) -> Error:
        """Every way in which a call fails in a deleted environment gets the same message."""
        if not (opened and opened is self.session.current and opened.is_deleted()):
            return error
        return NotFound(
            f"the environment {opened.env.id} was deleted",
            hint="Stop, and tell the user."
            if self._bound
            else "Tell the user. To go on, call environment_create, or environment_open with "
            "another environment's id.",
        )

    def _find(self, name: str) -> ToolDefinition:
        if not isinstance(name, str):
            raise InvalidInput(f"a tool's name is text, not {type(name).__name__}")
        if name in self._definitions:
            return self._definitions[name]
        near = get_close_matches(name, list(self._definitions), n=1)
        raise NotFound(
            f"there is no tool {name!r}", hint=f"Did you mean {near[0]}?" if near else None
        )

    def _shared_parameters(self, definition: ToolDefinition) -> list[Parameter]:
        if definition.subject == "session":
            return []
        if definition.subject == "project":
            return [_EXPLANATION, _SOURCE]
        takes_id = definition in (environments.open_, review.log, review.diff) and not self._bound
        if takes_id or not self.session.single_tenant:
            return [_EXPLANATION, _SOURCE, _ID]
        return [_EXPLANATION]


def _checked(arguments: object) -> Mapping[str, Any]:
    if arguments is None:
        return {}
    if not isinstance(arguments, Mapping):
        is_text = isinstance(arguments, str | bytes)
        raise InvalidInput(
            f"a tool's arguments are a JSON object, not {type(arguments).__name__}",
            hint="Parse JSON text first, as with `json.loads`." if is_text else None,
        )
    if not all(isinstance(key, str) for key in arguments):
        raise InvalidInput("the names of a tool's arguments are text")
    return dict(arguments)


def _notices(opened: OpenEnvironment | None, invocation: Invocation) -> list[str]:
    """What people said and changed. A reviewer leaves these for the agent that works there."""
    if opened and opened.is_connected:
        with suppress(Error):
            invocation.raise_if_cancelled()  # Nobody reads its result.
            return take_notices_after_call(opened.env)
    return []
