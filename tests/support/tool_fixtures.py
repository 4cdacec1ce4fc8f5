"""Fixtures for the tests of the tools and of the MCP server."""

from contextlib import ExitStack, closing

import pytest

from hutch.integrations.agents.allowed_repositories import AllowedRepositories
from hutch.mcp.server import ToolServer
from hutch.tools.session import Session
from tests.support.mcp_client import connect


@pytest.fixture
def serve(repo):
    """Agents on servers in this process, which saves each test the start of a new one."""
    with ExitStack() as stack:

        def start(*, patience=None, client=None, **settings):
            server = ToolServer(
                lambda caller: Session(AllowedRepositories(repo.path), caller=caller, **settings),
                patience,
            )
            stack.enter_context(closing(server))
            options = {"mode": "legacy"} | (client or {})
            return stack.enter_context(connect(repo.path, server=server.protocol, **options))

        yield start


@pytest.fixture
def agent(serve):
    return serve()


@pytest.fixture
def call(agent):
    """Calls a tool in a new environment, `call.id`. `call.error` expects a failure."""

    def call(tool, **arguments):
        return agent.call(tool, call.id, **arguments)

    call.id = agent.create()
    call.error = lambda tool, **arguments: agent.error(tool, call.id, **arguments)
    return call
