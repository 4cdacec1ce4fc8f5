"""What a shell remembers from line to line."""

from dataclasses import replace
from typing import TYPE_CHECKING

from hutch.agent.endpoint import endpoint_for
from hutch.agent.lazy import start_conversation
from hutch.agent.transcript import Transcript
from hutch.core.model_endpoint import ModelChoice
from hutch.functions.objects import ModelConversation
from hutch.functions.registry import Registry
from hutch.functions.scope import Scope
from hutch.sdk.environment import Environment
from hutch.sdk.project import Project
from hutch.shell.console import Console

if TYPE_CHECKING:
    from hutch.agent.conversation import Conversation


class Session:
    """The user and the model have one scope, whose inputs are the shell's variables."""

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
        self.registry = Registry(
            env or project,
            scope,
            create_environment=self._create_environment,
            start_conversation=self._start_conversation,
        )
        self.state = self.registry.state
        self.agreed = agreed
        """Whether `.export` goes ahead without asking."""
        self.prompt_mode = False
        """Whether lines go to the model."""
        self._pinned = env is not None
        self._conversation: Conversation | None = None

    @property
    def scope(self) -> Scope:
        return self.state.scope

    def close(self) -> None:
        self.reset_conversation()
        self.registry.close()

    def use(self, env: Environment) -> None:
        self.state.env, self._pinned = env, True

    def use_unless_pinned(self, env: Environment) -> None:
        """Until the user chooses one, the environment last created or got is the current one."""
        if not self._pinned:
            self.state.env = env

    def send_prompt(self, prompt: str) -> None:
        from hutch.agent.conversation import Conversation  # The model libraries import slowly.

        if self._conversation is None:
            # Before an environment is made for it, in case there is no model.
            endpoint = endpoint_for(self.state.project, self.scope.model)
            self._conversation = Conversation(
                self.state.environment(),
                scope=self.scope,
                model=endpoint,
                listener=Transcript(self.console.write, self.console.print_notice),
            )
        self._conversation.env = self.state.environment()
        self._conversation.send(prompt)

    def reset_conversation(self, model: str | None = None) -> None:
        """End the conversation. The next is with `model`, if one is named."""
        self.state.scope = replace(self.scope, model=model or self.scope.model)
        if self._conversation:
            self._conversation.close()
        self._conversation = None

    def _start_conversation(self, env: Environment, *, model: ModelChoice) -> ModelConversation:
        """For a function that asks a model. The model's text is not shown, since it is returned."""
        listener = Transcript(lambda _: None, self.console.print_notice)
        return start_conversation(env, model=model, listener=listener)

    def _create_environment(self) -> Environment:
        env = self.state.project.create("Shell")
        self.console.print_notice(f"Working in a new environment, {env.id}.")
        return self.state.add_created(env)
