"""The fixed pair of tools that reaches every function in scope."""

from typing import Annotated, Any

from hutch.tools.definition import about, tool
from hutch.tools.session import ToolContext


@tool("functions", read_only=True)
def functions(
    use: ToolContext,
    name: Annotated[str, about("Describe this one in full, with its arguments.")] = "",
) -> str:
    """List the functions that you may call: the project's own, such as test or lint, and the
    inputs and outputs that the user has bound.
    """
    return use.seat.registry.guide(name or None)


@tool("call")
def call(
    use: ToolContext,
    name: Annotated[str, about("As environment_functions lists it.")],
    arguments: Annotated[dict[str, Any] | None, about("Its arguments, by name.")] = None,
) -> str:
    """Call a function."""
    return use.seat.calls.call(name, arguments or {}, use.invocation)
