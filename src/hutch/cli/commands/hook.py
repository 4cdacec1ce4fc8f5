import sys

import click

from hutch.cli.output import warn
from hutch.errors import Error


@click.command(hidden=True)
@click.argument("agent")
def command(agent: str) -> None:
    """Record a prompt or a reply. `hutch setup` has the agent call this."""
    from hutch.integrations.agents.hooks import record

    try:
        record(agent, sys.stdin.buffer.read())
    except (Error, OSError) as error:  # A hook that fails would get in the agent's way.
        warn(f"not recorded: {error}")
