import sys
from typing import TYPE_CHECKING

import click

from hutch.cli.arguments import complete_environment, current_project, environment, json_option
from hutch.cli.output import print_json, print_table, report_error
from hutch.cli.scope_options import scope_options
from hutch.core.text import one_line

if TYPE_CHECKING:
    from hutch.functions.function import Function
    from hutch.functions.scope import Scope


@click.command("functions")
@click.option(
    "--env",
    metavar="ENV",
    shell_complete=complete_environment,
    help="Load modules on this environment's runner.",
)
@scope_options()
@json_option
def command(env: str | None, scope: "Scope", as_json: bool) -> None:
    """List the functions that a scope offers.

    The shell, the MCP server and the model loop offer exactly these.
    """
    from hutch.functions.registry import Registry

    with Registry(current_project() if env is None else environment(env), scope) as registry:
        functions, problems = registry.functions(), registry.problems()
    if as_json:
        print_json([_as_json(each) for each in functions])
    else:
        print_table(
            ("NAME", "LAYER", "ON", "DOES"),
            [(f.address, f.layer, f.receiver or "", one_line(f.summary, 72)) for f in functions],
        )
    for problem in problems:
        report_error(problem)
    sys.exit(1 if problems else 0)


def _as_json(function: "Function") -> dict[str, object]:
    return {
        "name": function.name,
        "layer": function.layer,
        "module": function.module,
        "address": function.address,
        "on": function.receiver,
        "description": function.description.doc,
        "parameters": function.schema,
        "returns": str(function.description.returns),
    }
