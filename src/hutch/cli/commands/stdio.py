import signal
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hutch.cli.output import inform
from hutch.cli.scope_options import scope_options
from hutch.core.records import Caller

if TYPE_CHECKING:
    from hutch.functions.scope import Scope


@click.command()
@click.option("--single-tenant", is_flag=True, help="Work in one environment at a time.")
@click.option("--on", "runner", metavar="RUNNER", help="Create environments on this runner.")
@click.option(
    "--own",
    is_flag=True,
    help="Allow only environments that this server created, or that --env names.",
)
@click.option(
    "--env", "given", multiple=True, metavar="ENV", help="Give the agent this environment."
)
@click.option(
    "--patience",
    type=click.FloatRange(0, min_open=True),
    metavar="S",
    help="Move a command to the background after S seconds. The default depends on the client.",
)
@click.option(
    "--http",
    "port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help="Serve streamable HTTP on this port of 127.0.0.1 instead. 0 picks a free one.",
)
@scope_options()
def command(
    single_tenant: bool,
    runner: str | None,
    own: bool,
    given: tuple[str, ...],
    patience: float | None,
    port: int | None,
    scope: "Scope",
) -> None:
    """Serve the tools to an agent over MCP.

    `hutch setup AGENT` registers this command with an agent.
    """
    import logging

    from hutch.agent.lazy import start_conversation
    from hutch.integrations.agents.allowed_repositories import AllowedRepositories
    from hutch.mcp.stdio import serve_stdio
    from hutch.tools.session import Session

    def open_session(caller: Caller) -> Session:
        return Session(
            AllowedRepositories(Path.cwd()),
            caller=caller,
            scope=scope,
            single_tenant=single_tenant,
            own=own,
            given=given,
            runner=runner,
            start_conversation=start_conversation,
        )

    logging.basicConfig(format="%(message)s")  # Clients keep standard error as the server's log.
    if port is None:
        # An exception would wait for the thread that reads standard input.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        serve_stdio(open_session, patience)
        return
    import asyncio

    from hutch.mcp.http import lasting_token, serve_http
    from hutch.mcp.server import ToolServer

    with closing(ToolServer(open_session, patience)) as server:
        token, token_file = lasting_token()
        inform(f"Clients must send `Authorization: Bearer TOKEN`. The token is in {token_file}.")
        asyncio.run(serve_http(server, port, token, click.echo, keep_sessions=own))
