"""The objects that functions add to the SDK's environment, result and changes."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from hutch.core.environments import ProcessInfo
from hutch.errors import NotFound
from hutch.functions.scope import Output
from hutch.sdk.environment import Environment

if TYPE_CHECKING:
    from hutch.agent.conversation import Conversation


@dataclass(frozen=True)
class File:
    """A path in an environment."""

    env: Environment
    path: str


@dataclass(frozen=True)
class Service:
    """A background command or a side container."""

    env: Environment
    name: str

    def inspect(self) -> ProcessInfo:
        for process in self.env.processes():
            if process.name == self.name:
                return process
        raise NotFound(f"there is no process {self.name!r}", hint="`processes` lists them.")


@dataclass(eq=False)
class Model:
    """A conversation with a model that works in an environment."""

    env: Environment
    name: str | None = None
    access: str | None = None
    inputs: dict[str, object] = field(default_factory=dict)
    outputs: dict[str, Output] = field(default_factory=dict)
    answers: dict[str, object] = field(default_factory=dict)
    """The outputs that the model has set."""
    conversation: "Conversation | None" = None

    def close(self) -> None:
        if self.conversation:
            self.conversation.close()
