"""Asking a model. It works within the scope of whoever asks, or a narrower one."""

from dataclasses import replace
from typing import Any, Literal

from hutch.errors import NotFound
from hutch.functions.builtin.table import offer
from hutch.functions.function import Context
from hutch.functions.objects import Model
from hutch.functions.scope import Output, Scope
from hutch.functions.types import type_for
from hutch.sdk.environment import Environment


@offer("stdlib")
def model(
    env: Environment,
    name: str | None = None,
    access: Literal["low", "medium", "high"] | None = None,
) -> Model:
    """A new conversation with a model that works in the environment.

    It has the caller's scope, or no more of it than `access` allows.
    """
    return Model(env, name, access)


@offer("stdlib", "ask")
def ask_once(context: Context, env: Environment, prompt: str) -> str:
    """Have the project's model work in the environment, and return its last words."""
    once = Model(env)
    try:
        return _send(context, once, prompt)
    finally:
        once.close()


@offer("object")
def give(model: Model, name: str, value: Any) -> Model:
    """Bind an input, which the model can read, or call functions on."""
    model.inputs[name] = value
    return model


@offer("object")
def want(model: Model, name: str, type: str, description: str = "") -> Model:
    """Ask for an output of a type such as bool, int, str, list[str] or File."""
    model.outputs[name] = Output(type_for(type), description)
    return model


@offer("object")
def ask(context: Context, model: Model, prompt: str) -> str:
    """Have the model work until it is done, and return its last words. It remembers the rest."""
    if model.conversation is None:
        context.registry.cleanup.callback(model.close)
    return _send(context, model, prompt)


@offer("object")
def output(model: Model, name: str) -> Any:
    """An output that the model has set."""
    if name not in model.answers:
        raise NotFound(f"the model has set no output {name!r}", hint="Use `want`, then `ask`.")
    return model.answers[name]


def _send(context: Context, model: Model, prompt: str) -> str:
    from hutch.agent.conversation import Conversation, Listener

    # Taken from whoever asks now, so that handing a model on hands on no power.
    scope = replace(context.scope.deeper(), inputs=model.inputs, outputs=model.outputs)
    if model.access:
        most = Scope.preset(model.access)
        deps, stdlib = scope.deps and most.deps, scope.stdlib and most.stdlib
        scope = replace(scope, deps=deps, stdlib=stdlib, host=False)
    control, choice = context.control, model.name or scope.model
    model.conversation = chat = model.conversation or Conversation(model.env, model=choice)
    chat.scope, chat.listener = scope, (control.listener or Listener)()
    with control.stopping(chat.cancel):
        reply = chat.send(prompt)
    model.answers.update(reply.outputs)
    return reply.text
