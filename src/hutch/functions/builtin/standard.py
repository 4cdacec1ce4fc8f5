"""The stdlib layer: the core API, and the choice between the shipped modules."""

from collections.abc import Sequence
from typing import Any

from hutch.core.environments import Summary
from hutch.core.project_detection import languages
from hutch.errors import InvalidInput, NotFound
from hutch.functions.builtin.images import check_image
from hutch.functions.builtin.registration import register
from hutch.functions.function import Context
from hutch.sdk.commands import Result
from hutch.sdk.environment import Environment

_SHIPPED_MODULES = ("python", "node")


@register("stdlib")
def create(
    context: Context,
    title: str = "",
    name: str | None = None,
    from_ref: str = "HEAD",
    dirty: bool = False,
    image: str | None = None,
) -> Environment:
    """Make an environment from a commit, or with `dirty` from the checkout as it is."""
    if dirty:
        context.scope.require("host", "bringing uncommitted work along")
    check_image(context, image)
    state = context.state
    caller = (context.piped_env or state.env or state.project).caller
    # For a model or an agent, `configure` sets the image, so the environment's policy applies.
    direct = image if caller.is_person else None
    env = state.project.create(title, name=name, from_ref=from_ref, dirty=dirty, image=direct)
    env = env.acting_as(caller)
    if image != direct:
        try:
            env.configure(image=image)
        except BaseException:
            env.delete(force=True)
            raise
    return state.add_created(env)


@register("stdlib")
def get(context: Context, name: str) -> Environment:
    """The environment with this id or unambiguous prefix."""
    state = context.state
    return state.project.get(name).acting_as((state.env or state.project).caller)


@register("stdlib", "list")
def list_environments(context: Context) -> Sequence[Summary]:
    """The project's environments, most recently updated first."""
    return context.state.project.list()


@register("stdlib")
def install(context: Context, env: Environment) -> Result:
    """Install the project's dependencies, with the shipped module for its language."""
    return _call_shipped(context, env, "install")


@register("stdlib")
def test(context: Context, env: Environment, pattern: str = "", path: str = "") -> Result:
    """Run the tests, or those of a name or a path, with the shipped module for the language."""
    return _call_shipped(context, env, "test", pattern=pattern, path=path)


@register("stdlib")
def lint(context: Context, env: Environment, fix: bool = False) -> Result:
    """Run the linter, with the shipped module for the project's language."""
    return _call_shipped(context, env, "lint", fix=fix)


def _call_shipped(context: Context, env: Environment, name: str, **arguments: Any) -> Result:
    files = {entry.name for entry in env.list_files(env.inspect().config.folder or ".")}
    modules = [language for language in languages(files) if language in _SHIPPED_MODULES]
    if not modules and any(file.endswith(".py") for file in files):
        modules = ["python"]
    hint = f"Call python.{name} or node.{name}, or define `{name}` in .hutch/module.py."
    if not modules:
        raise NotFound("this looks like neither a Python nor a Node project", hint=hint)
    if len(modules) > 1:
        raise InvalidInput("this is both a Python and a Node project", hint=hint)
    address = f"stdlib.{modules[0]}.{name}"
    result: Result = context.dispatcher.call(address, arguments, on=env, parent=context)
    return result
