"""Starting a conversation from a front end that may never need one."""

from hutch.agent.transcript import Listener
from hutch.core.model_endpoint import ModelChoice
from hutch.functions.objects import ModelConversation
from hutch.sdk.environment import Environment


def start_conversation(
    env: Environment, *, model: ModelChoice, listener: Listener | None = None
) -> ModelConversation:
    # The model libraries take longer to import than `hutch stdio` and `hutch shell` to start.
    from hutch.agent.conversation import Conversation

    return Conversation(env, model=model, listener=listener)
