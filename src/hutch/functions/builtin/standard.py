"""The stdlib layer: the core API, and the choice between the shipped modules."""

from collections.abc import Sequence
from typing import Any

from hutch.core.environments import Summary
from hutch.errors import InvalidInput, NotFound
from hutch.functions.builtin.images import check_image
from hutch.functions.builtin.table import offer
from hutch.functions.function import Context
from hutch.sdk.environment import Environment
from hutch.sdk.environment.commands import Result

_MARKS = {
    "python": {"pyproject.toml", "setup.py", "setup.cfg", "requirements.txt"},
    "node": {"package.json"},
}


@offer("stdlib")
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
    registry = context.registry
    caller = (context.chosen or registry.env or registry.project).caller
    # Anybody but a person names an image through the environment, whose bounds then apply to it.
    direct = image if caller.is_person else None
    env = registry.project.create(title, name=name, from_ref=from_ref, dirty=dirty, image=direct)
    env = env.acting_as(caller)
    if image != direct:
        try:
            env.configure(image=image)
        except BaseException:
            env.delete(force=True)
            raise
    return registry.adopt(env)


@offer("stdlib")
def get(context: Context, name: str) -> Environment:
    """The environment with this id or unambiguous prefix."""
    registry = context.registry
    return registry.project.get(name).acting_as((registry.env or registry.project).caller)


@offer("stdlib", "list")
def list_environments(context: Context) -> Sequence[Summary]:
    """The project's environments, most recently updated first."""
    return context.registry.project.list()


@offer("stdlib")
def install(context: Context, env: Environment) -> Result:
    """Install the project's dependencies, with the shipped module for its language."""
    return _shipped(context, env, "install")


@offer("stdlib")
def test(context: Context, env: Environment, pattern: str = "", path: str = "") -> Result:
    """Run the tests, or those of a name or a path, with the shipped module for the language."""
    return _shipped(context, env, "test", pattern=pattern, path=path)


@offer("stdlib")
def lint(context: Context, env: Environment, fix: bool = False) -> Result:
    """Run the linter, with the shipped module for the project's language."""
    return _shipped(context, env, "lint", fix=fix)


def _shipped(context: Context, env: Environment, name: str, **arguments: Any) -> Result:
    files = {entry.name for entry in env.list_files()}
    modules = [module for module, marks in _MARKS.items() if marks & files]
    if not modules and any(file.endswith(".py") for file in files):
        modules = ["python"]
    hint = f"Call python.{name} or node.{name}, or define `{name}` in .hutch/module.py."
    if not modules:
        raise NotFound("this looks like neither a Python nor a Node project", hint=hint)
    if len(modules) > 1:
        raise InvalidInput("this is both a Python and a Node project", hint=hint)
    address = f"stdlib.{modules[0]}.{name}"
    result: Result = context.registry.call(address, arguments, on=env, within=context)
    return result
