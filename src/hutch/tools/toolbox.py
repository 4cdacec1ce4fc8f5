"""Listing the tools and calling one. Whatever goes wrong comes back as an answer."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from msgspec import Struct

from hutch.errors import Error, NotFound
from hutch.functions.registry import Registry
from hutch.functions.scope import Scope
from hutch.integrations.agents.allowed_repositories import OutOfReach, Reach
from hutch.sdk.environment import Environment
from hutch.sdk.environment.oversight import news_after_call
from hutch.tools import commands, environments, files, modules, review
from hutch.tools.definition import Definition, Field, Tool, about, read_arguments
from hutch.tools.invocation import Invocation
from hutch.tools.session import OpenEnvironment, Session, ToolContext

_DEFINITIONS = [
    each
    for module in (environments, commands, files, review, modules)
    for each in vars(module).values()
    if isinstance(each, Definition)
]
_CHOOSERS = (environments.open_, environments.create, environments.list_)

_WHY: Field = ("explanation", Annotated[str, about("Why, in one sentence.")], "")
_SOURCE: Field = ("environment_source", Annotated[str, about("Absolute path of the repository.")])
_ID: Field = ("environment_id", Annotated[str, about("The environment's id.")])

log = logging.getLogger(__name__)


class _Shared(Struct):
    """Taken if they are sent, whatever the schema says."""

    explanation: str = ""
    environment_source: str | None = None
    environment_id: str | None = None


class Answer(NamedTuple):
    text: str
    is_error: bool = False
    out_of_reach: bool = False
    """Nothing was done. The call may succeed once the client's roots are known."""


class Toolbox:
    """Any number of threads may call at once."""

    def __init__(self, session: Session, *, bound: bool = False) -> None:
        self.session = session
        self._bound = bound
        self._definitions = {
            each.name: each for each in _DEFINITIONS if not (bound and each in _CHOOSERS)
        }

    @classmethod
    def of(cls, env: Environment, scope: Scope | None = None) -> Self:
        """The tools for work in one environment, with none that choose another."""
        session = Session(Reach(Path()), caller=env.caller, scope=scope, single_tenant=True)
        session.current = session.admit(env)
        return cls(session, bound=True)

    @property
    def registry(self) -> Registry:
        """The functions in scope for the current environment."""
        return self.session.seat(None, None).registry

    @cached_property
    def tools(self) -> list[Tool]:
        without = () if self.session.single_tenant else ("allow_replace",)
        return [each.describe(self._shared(each), without) for each in self._definitions.values()]

    def call(
        self, name: str, arguments: Mapping[str, Any], invocation: Invocation | None = None
    ) -> Answer:
        invocation = invocation or Invocation()
        seat: OpenEnvironment | None = None
        try:
            definition = self._find(name)
            use = ToolContext(self.session, invocation, **read_arguments(arguments, _Shared))
            if self._bound:
                use.environment_source = use.environment_id = None
            own = read_arguments(arguments, definition.arguments)
            with invocation:
                if definition.subject in ("environment", "visit"):
                    seat = use.seat
                    if definition.subject == "environment":
                        seat.attend()
                answer = Answer(definition.run(use, **own))
        except Error as error:
            answer = Answer(str(error), is_error=True, out_of_reach=isinstance(error, OutOfReach))
        except Exception as error:
            log.exception("%s failed", name)
            answer = Answer(f"Hutch failed: {type(error).__name__}: {error}", is_error=True)
        return answer._replace(text=self.session.pages.shorten(answer.text) + _news(seat))

    def close(self) -> None:
        self.session.close()

    def _find(self, name: str) -> Definition:
        if name in self._definitions:
            return self._definitions[name]
        near = get_close_matches(name, list(self._definitions), n=1)
        raise NotFound(
            f"there is no tool {name!r}", hint=f"Did you mean {near[0]}?" if near else None
        )

    def _shared(self, definition: Definition) -> list[Field]:
        if definition.subject == "session":
            return []
        if definition.subject == "project":
            return [_WHY, _SOURCE]
        names_it = definition in (environments.open_, review.log, review.diff) and not self._bound
        return [_WHY, _SOURCE, _ID] if names_it or not self.session.single_tenant else [_WHY]


def _news(seat: OpenEnvironment | None) -> str:
    """What people said and changed. A visitor leaves it for the agent that works there."""
    if seat and seat.attended:
        with suppress(Error):
            return "".join(f"\n\n[Hutch] {item}" for item in news_after_call(seat.env))
    return ""
