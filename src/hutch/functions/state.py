"""What a registry keeps from one call to the next."""

import itertools
from collections.abc import Callable
from contextlib import ExitStack

from hutch.errors import NotFound
from hutch.functions.objects import StartConversation
from hutch.functions.scope import Scope
from hutch.sdk.environment import Environment
from hutch.sdk.project import Project

MAX_REFERENCES = 500


class CallerState:
    """One caller's project, current environment, scope and results."""

    def __init__(
        self,
        project: Project,
        env: Environment | None,
        scope: Scope,
        create_environment: Callable[[], Environment] | None,
        start_conversation: StartConversation | None,
    ) -> None:
        self.project = project
        self.env = env
        self.scope = scope
        self.start_conversation = start_conversation
        self.outputs: dict[str, object] = {}
        """The scope's outputs that have been set."""
        self.created: set[str] = set()
        """The ids of the environments that the caller has created or forked."""
        self.cleanup = ExitStack()
        """Closed with the registry."""
        self._create_environment = create_environment
        self._references: dict[str, object] = {}
        self._numbers = itertools.count(1)

    def environment(self) -> Environment:
        """The current environment, which is created on first use if the caller allows that."""
        if self.env is None and self._create_environment:
            self.env = self._create_environment()
        if self.env is None:
            raise NotFound("there is no current environment", hint="Create one, or name one.")
        return self.env

    def add_created(self, env: Environment) -> Environment:
        self.created.add(env.id)
        return env

    def missing_outputs(self) -> list[str]:
        return [name for name in self.scope.outputs if name not in self.outputs]

    def add_reference(self, value: object) -> str:
        """Give an object a name such as `$1`, by which a model can pass it to later calls."""
        number = next(self._numbers)
        self._references[str(number)] = value
        self._references.pop(str(number - MAX_REFERENCES), None)
        return f"${number}"

    def resolve_reference(self, reference: str) -> object:
        """`$1` is an object that a call returned, and `$name` a bound input."""
        name = reference.removeprefix("$")
        if name in self._references:
            return self._references[name]
        if name in self.scope.inputs:
            return self.scope.inputs[name]
        if self.env and name == self.env.id:
            return self.env
        raise NotFound(
            f"{reference!r} refers to nothing",
            hint="Use a reference from an earlier answer, such as $1, or an input's $name.",
        )
