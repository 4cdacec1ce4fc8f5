"""Asking a model. It works within the scope of its caller, or a narrower one."""

from dataclasses import replace
from typing import Any, Literal

from hutch.errors import NotFound, Unavailable
from hutch.functions.builtin.registration import register
from hutch.functions.function import Context
from hutch.functions.objects import Model
from hutch.functions.scope import Output, Scope
from hutch.functions.types import type_for
from hutch.sdk.environment import Environment


@register("stdlib")
def model(
    env: Environment,
    name: str | None = None,
    access: Literal["low", "medium", "high"] | None = None,
) -> Model:
    """A new conversation with a model that works in the environment.

    It has the caller's scope, or no more of it than `access` allows.
    """
    return Model(env, name, access)


@register("stdlib", "ask")
def ask_once(context: Context, env: Environment, prompt: str) -> str:
    """Have the project's model work in the environment, and return its last words."""
    once = Model(env)
    try:
        return _send(context, once, prompt)
    finally:
        once.close()


@register("object")
def give(model: Model, name: str, value: Any) -> Model:
    """Bind an input, which the model can read, or call functions on."""
    model.inputs[name] = value
    return model


@register("object")
def want(model: Model, name: str, type: str, description: str = "") -> Model:
    """Ask for an output of a type such as bool, int, str, list[str] or File."""
    model.outputs[name] = Output(type_for(type), description)
    return model


@register("object")
def ask(context: Context, model: Model, prompt: str) -> str:
    """Have the model work until it is done, and return its last words. It remembers the rest."""
    if model.conversation is None:
        context.state.cleanup.callback(model.close)
    return _send(context, model, prompt)


@register("object")
def output(model: Model, name: str) -> Any:
    """An output that the model has set."""
    if name not in model.answers:
        raise NotFound(f"the model has set no output {name!r}", hint="Use `want`, then `ask`.")
    return model.answers[name]


def _send(context: Context, model: Model, prompt: str) -> str:
    # The scope is the current caller's, so that passing a model around grants no access.
    scope = replace(context.scope.deeper(), inputs=model.inputs, outputs=model.outputs)
    if model.access:
        limit = Scope.preset(model.access)
        deps, stdlib = scope.deps and limit.deps, scope.stdlib and limit.stdlib
        scope = replace(scope, deps=deps, stdlib=stdlib, host=False)
    if model.conversation is None:
        start = context.state.start_conversation
        if start is None:
            raise Unavailable("no model can be asked here", hint="Call it from `hutch shell`.")
        model.conversation = start(model.env, model=model.name or scope.model)
    chat = model.conversation
    chat.scope = scope
    with context.invocation.on_cancel(chat.cancel):
        reply = chat.send(prompt)
    model.answers.update(reply.outputs)
    return reply.text
