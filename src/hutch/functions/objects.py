"""The objects that functions add to the SDK's environment, result and changes."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from hutch.core.environments import ProcessInfo
from hutch.core.model_endpoint import ModelChoice
from hutch.errors import NotFound
from hutch.functions.scope import Output, Scope
from hutch.sdk.environment import Environment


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


class ModelReply(Protocol):
    text: str
    outputs: dict[str, Any]


class ModelConversation(Protocol):
    """What functions need of `hutch.Conversation`, which is built on top of them."""

    scope: Scope

    def send(self, prompt: str) -> ModelReply: ...

    def cancel(self) -> None: ...

    def close(self) -> None: ...


class StartConversation(Protocol):
    def __call__(self, env: Environment, *, model: ModelChoice) -> ModelConversation: ...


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
    conversation: ModelConversation | None = None

    def close(self) -> None:
        if self.conversation:
            self.conversation.close()
