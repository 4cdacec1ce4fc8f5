import sys

import click

from hutch.cli.output import warn
from hutch.errors import Error


@click.command(hidden=True)
@click.argument("agent")
def command(agent: str) -> None:
    """Record a prompt or a reply. `hutch setup` makes the agent call this."""
    from hutch.integrations.agents.hooks import record_hook_event

    try:
        record_hook_event(agent, sys.stdin.buffer.read())
    except (Error, OSError) as error:  # A hook that fails would interrupt the agent.
        warn(f"not recorded: {error}")
