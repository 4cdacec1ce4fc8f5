import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx2
from mcp.client.streamable_http import streamable_http_client

from hutch.sdk.project import context_of
from tests.support import eventually
from tests.support.commands import HUTCH
from tests.support.mcp_client import connect


def status(project):
    return project.list()[0].status


def test_stdio_from_a_subfolder_until_the_client_leaves(repo, project):
    with connect(repo.path / "src", "--single-tenant") as agent:
        agent.create()
        agent.source = None
        assert agent.call("run_cmd", command="cat README.md").startswith("# Sample\n")
        agent.begin("run_cmd", command="sleep 600")
        eventually(lambda: project.list()[0].running)

    eventually(lambda: status(project) == "finished")


def test_the_handshake_needs_neither_a_runtime_nor_a_repository(own_home, repo, tmp_path):
    with connect(repo.path, variables={"HUTCH_RUNTIME": "absent"}) as agent:
        assert agent.tools()
        assert "crun" in agent.error("create", title="x")
    with connect(tmp_path) as agent:
        assert "git repository" in agent.error("list")


def test_an_agent_goes_on_after_the_worker_restarts(own_home, call, project):
    call("file_write", target_file="kept", contents="yes")

    context_of(project).workers.stop()

    assert call("run_cmd", command="cat kept").startswith("yes\n")
    eventually(lambda: status(project) == "working")


@contextmanager
def http_server(repo, *flags):
    argv = [HUTCH, "stdio", "--http", "0", *flags]
    with subprocess.Popen(argv, cwd=repo.path, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def test_http_wants_the_token_and_a_local_origin(repo, home):
    with http_server(repo, "--own") as url:
        kept = Path(home, "mcp-token")
        token = {"Authorization": f"Bearer {kept.read_text()}"}

        def refusal(headers):
            return httpx2.post(url, json={}, headers=headers, trust_env=False).status_code

        def agent(mode):
            http = httpx2.AsyncClient(headers=token, trust_env=False, timeout=120)
            transport = streamable_http_client(url, http_client=http)
            return connect(repo.path, server=transport, mode=mode)

        assert url.startswith("http://127.0.0.1:") and kept.stat().st_mode & 0o077 == 0
        assert refusal({}) == refusal({"Authorization": "Bearer wrong"}) == 401
        assert refusal(token | {"Origin": "http://example.com"}) == 403
        assert refusal(token | {"Host": "example.com"}) == 421
        with agent("legacy") as first, agent("legacy") as second, agent("auto") as modern:
            name = first.create()
            assert first.call("run_cmd", name, command="echo hi").startswith("hi\n")
            assert second.json("list") == modern.json("list") == []
            assert modern.json("open", modern.create())
            repo.cli("assign", name)
            assert len(second.json("list")) == 1
            assert second.call("run_cmd", name, command="echo on").startswith("on\n")
            repo.cli("assign", name, "--undo")
            assert second.json("list") == []
