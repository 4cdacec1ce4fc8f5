"""What a shell remembers from line to line."""

from dataclasses import replace
from typing import TYPE_CHECKING

from hutch.functions.registry import Registry
from hutch.functions.scope import Scope
from hutch.sdk.environment import Environment
from hutch.sdk.project import Project
from hutch.shell.console import Console

if TYPE_CHECKING:
    from hutch.agent.conversation import Conversation, Listener


class Session:
    """The person and the model have one scope, whose inputs are the shell's variables."""

    def __init__(
        self,
        project: Project,
        scope: Scope,
        *,
        env: Environment | None = None,
        model: str | None = None,
        agreed: bool = False,
    ) -> None:
        self.console = Console()
        self.variables = dict(scope.inputs)
        scope = replace(scope, inputs=self.variables, model=model)
        self.registry = Registry(env or project, scope, provide=self._create)
        self.agreed = agreed
        """Whether `.export` goes ahead without asking."""
        self.talking = False
        """Whether lines go to the model."""
        self._pinned = env is not None
        self._conversation: Conversation | None = None

    @property
    def scope(self) -> Scope:
        return self.registry.scope

    def close(self) -> None:
        self.forget()
        self.registry.close()

    def use(self, env: Environment) -> None:
        self.registry.env, self._pinned = env, True

    def notice(self, env: Environment) -> None:
        """Until the person chooses one, the environment last created or got is the current one."""
        if not self._pinned:
            self.registry.env = env

    def listener(self) -> "Listener":
        """For a model that a function asks. Its last words come back as the function's result."""
        from hutch.agent.transcript import Transcript

        return Transcript(lambda _: None, self.console.tell)

    def talk(self, prompt: str) -> None:
        from hutch.agent.conversation import Conversation
        from hutch.agent.endpoint import endpoint_for
        from hutch.agent.transcript import Transcript

        if self._conversation is None:
            # Before an environment is made for it, in case there is no model.
            endpoint = endpoint_for(self.registry.project, self.scope.model)
            self._conversation = Conversation(
                self.registry.environment(),
                scope=self.scope,
                model=endpoint,
                listener=Transcript(self.console.write, self.console.tell),
            )
        self._conversation.env = self.registry.environment()
        self._conversation.send(prompt)

    def forget(self, model: str | None = None) -> None:
        """End the conversation. The next is with `model`, if one is named."""
        self.registry.scope = replace(self.scope, model=model or self.scope.model)
        if self._conversation:
            self._conversation.close()
        self._conversation = None

    def _create(self) -> Environment:
        env = self.registry.project.create("Shell")
        self.console.tell(f"Working in a new environment, {env.id}.")
        return self.registry.adopt(env)
