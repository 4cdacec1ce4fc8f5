"""HTTP clients that leave without saying so, and clients that are only idle."""

import asyncio
from concurrent.futures import Future
from contextlib import ExitStack, closing

import httpx2
import pytest
from anyio.from_thread import start_blocking_portal
from mcp.client.streamable_http import streamable_http_client

from hutch.integrations.agents.allowed_repositories import AllowedRepositories
from hutch.mcp import expiry, http
from hutch.mcp.server import ToolServer
from hutch.tools.session import Session
from tests.support import eventually
from tests.support.mcp_client import connect

MODES = ["legacy", "auto"]


@pytest.fixture
def server(repo, home, monkeypatch):
    monkeypatch.setattr(expiry, "IDLE_SECONDS", 0.2)

    def open_session(caller):
        return Session(AllowedRepositories(repo.path), caller=caller, own=True)

    with closing(ToolServer(open_session)) as server:
        yield server


@pytest.fixture
def start(repo, server):
    """Starts the server, and returns a function that connects a client which sends no DELETE."""

    async def serve(announce, stop, options):
        serving = asyncio.create_task(http.serve_http(server, 0, "token", announce, **options))
        await asyncio.wrap_future(stop)
        serving.cancel()

    async def no_event_stream(request):
        if request.method == "GET":
            request.method = "PUT"  # Refused, as by a server that offers no stream.

    def start(**options):
        url, stop = Future(), Future()
        stack.enter_context(start_blocking_portal()).start_task_soon(
            serve, url.set_result, stop, options
        )
        stack.callback(stop.set_result, None)

        def client(mode, *, event_stream=True):
            session = httpx2.AsyncClient(
                headers={"Authorization": "Bearer token"},
                event_hooks={"request": [] if event_stream else [no_event_stream]},
                trust_env=False,
                timeout=120,
            )
            transport = streamable_http_client(
                url.result(60), http_client=session, terminate_on_close=False
            )
            return connect(repo.path, server=transport, mode=mode)

        return client

    with ExitStack() as stack:
        yield start


def status(project, name):
    return project.get(name).inspect().status


@pytest.mark.parametrize("mode", MODES)
def test_a_client_that_leaves_without_delete_expires(start, project, mode):
    with start()(mode) as agent:
        name = agent.create()
        agent.call("file_write", name, target_file="a", contents="")

    eventually(lambda: status(project, name) == "finished")


@pytest.mark.parametrize("mode", MODES)
def test_an_idle_client_that_comes_back_has_lost_nothing(start, project, monkeypatch, mode):
    with start()(mode, event_stream=False) as agent:
        name = agent.create()
        assert "output=1" in agent.call("run_cmd", name, command="seq 9000")
        eventually(lambda: status(project, name) == "finished")
        project.get(name).say("Use tabs.")
        monkeypatch.setattr(expiry, "IDLE_SECONDS", 3600)

        assert "Use tabs." in agent.call("file_write", name, target_file="a", contents="")
        assert agent.call("more", output=1).startswith("1\n2\n")
        assert status(project, name) == "working"


def test_an_open_event_stream_keeps_a_client_connected(start, project):
    client = start()
    with client("legacy") as staying:
        kept = staying.create()
        with client("legacy") as leaving:
            left = leaving.create()

        eventually(lambda: status(project, left) == "finished")
        assert status(project, kept) != "finished"


def test_a_running_call_keeps_only_its_own_environment_connected(start, project):
    """Clients with no session share one, so one that stays must not hold what another has left."""
    client = start()
    with client("auto") as staying:
        kept = staying.create()
        waiting = staying.begin("run_cmd", kept, command="sleep 600")
        eventually(lambda: project.get(kept).inspect().running)
        with client("auto") as leaving:
            left = leaving.create()

        eventually(lambda: status(project, left) == "finished")
        project.get(kept).say("Use tabs.")
        project.get(kept).stop()
        assert "Use tabs." in waiting.result().content[0].text  # Only a connected agent is told.


def test_a_session_under_own_keeps_its_environments_for_ever(start, project, monkeypatch):
    for module in (expiry, http):
        monkeypatch.setattr(module, "SESSION_SECONDS", 0.1)
    with start(keep_sessions=True)("legacy", event_stream=False) as agent:
        name = agent.create()
        eventually(lambda: status(project, name) == "finished")

        agent.call("file_write", name, target_file="a", contents="")


def test_a_session_that_stays_idle_is_ended(start, server, project, monkeypatch):
    ended = []
    end_session = server.end_session
    monkeypatch.setattr(server, "end_session", lambda id: ended.append(end_session(id)))
    with start()("legacy", event_stream=False) as agent:
        name = agent.create()
        monkeypatch.setattr(expiry, "SESSION_SECONDS", 0.2)

        eventually(lambda: ended and status(project, name) == "finished")
