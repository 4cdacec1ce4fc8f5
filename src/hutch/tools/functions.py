"""The fixed pair of tools that reaches every function in scope."""

from typing import Annotated, Any

from hutch.functions.for_models import describe_functions
from hutch.tools.definition import about, tool
from hutch.tools.session import ToolContext


@tool("functions", read_only=True)
def functions(
    context: ToolContext,
    name: Annotated[str, about("Describe this one in full, with its arguments.")] = "",
) -> str:
    """List the functions that you may call: the project's own, such as test or lint, and the
    inputs and outputs that the user has bound.
    """
    return describe_functions(context.opened.registry, name or None)


@tool("call")
def call(
    context: ToolContext,
    name: Annotated[str, about("As environment_functions lists it.")],
    arguments: Annotated[dict[str, Any] | None, about("Its arguments, by name.")] = None,
) -> str:
    """Call a function."""
    return context.opened.calls.call(name, arguments or {}, context.invocation)
