"""On standard input, calls after the first skip the SDK. No client may be able to tell."""

import json
import subprocess
from contextlib import contextmanager
from itertools import count

import pytest
from mcp.types import ListRootsResult, Root

import hutch
from hutch.mcp.fast_path import FastPath
from tests.support import eventually
from tests.support.commands import HUTCH
from tests.support.mcp_client import connect
from tests.support.pictures import PNG
from tests.support.repos import Repo

CLIENT = {"name": "test", "version": "1"}
MODERN = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientInfo": CLIENT,
    "io.modelcontextprotocol/clientCapabilities": {},
}


class Raw:
    def __init__(self, server, meta):
        self.server, self.meta, self.ids = server, meta, count(1)

    def send(self, **message):
        self.server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")
        self.server.stdin.flush()

    def receive(self):
        return json.loads(self.server.stdout.readline())

    def ask(self, method, meta=None, **params):
        meta = self.meta | (meta or {})
        self.send(id=(id := next(self.ids)), method=method, params=params | {"_meta": meta})
        return id

    def begin(self, tool, meta=None, **arguments):
        return self.ask("tools/call", meta, name=f"environment_{tool}", arguments=arguments)

    def call(self, tool, meta=None, **arguments):
        id, reply = self.begin(tool, meta, **arguments), self.receive()
        assert reply.pop("id") == id
        return reply

    def through_the_sdk(self, tool, **arguments):
        self.ask("tools/list")
        self.receive()
        return self.call(tool, **arguments)


@contextmanager
def raw(repo, env, version):
    argv = [HUTCH, "stdio", "--single-tenant", "--env", env.id]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(argv, cwd=repo.path, **pipes) as server:
        client = Raw(server, {} if version < "2026" else MODERN)
        if not client.meta:
            client.ask("initialize", protocolVersion=version, capabilities={}, clientInfo=CLIENT)
            assert client.receive()["result"]["protocolVersion"] == version
            client.send(method="notifications/initialized")
        yield client
    assert server.returncode == 0


@pytest.mark.parametrize("version", ["2025-06-18", "2026-07-28"])
def test_its_replies_are_the_sdks(repo, env, version):
    env.write("odd", b"caf\xc3\xa9 \xff \x01 \xe2\x80\xa8\n")
    env.write("image", PNG)
    calls = [("file_read", {"target_file": name}) for name in ("odd", "image", "missing", 7)]
    with raw(repo, env, version) as client:
        client.call("file_list", path=".")  # Takes the news of that write.
        expected = [client.through_the_sdk(tool, **given) for tool, given in [*calls, ("x", {})]]
        assert [client.call(tool, **given) for tool, given in [*calls, ("x", {})]] == expected
        assert [each["result"]["isError"] for each in expected] == [False, False, True, True, True]

        client.ask("tools/call", name=7)
        assert client.receive()["error"]["code"] == -32602


def test_progress_cancellation_and_news(repo, project, env):
    with raw(repo, env, "2026-07-28") as client:
        client.call("file_list", path=".")
        slow = client.begin("run_cmd", {"progressToken": "t"}, command="echo busy; sleep 600")
        while (said := client.receive()["params"])["message"] != "busy":
            pass
        assert said["progressToken"] == "t"
        client.send(method="notifications/cancelled", params={"requestId": slow})
        eventually(lambda: env.log()[-1].ended_by == "cancel")

        env.say("Use tabs.")
        listing = client.begin("file_list", path=".")
        while "id" not in (reply := client.receive()):
            pass
        assert reply["id"] == listing and "says: Use tabs." in str(reply)
        env.comment([hutch.Comment("README.md", 1, "Say more.")])
        result = str(client.call("file_list", path="."))
        assert r"README.md:1\n> # Sample\nSay more." in result and "Use tabs." not in result

        client.begin("run_cmd", command="sleep 600")
        eventually(lambda: project.list()[0].running)
    eventually(lambda: env.inspect().step == 4)


def test_calls_past_64_wait_and_a_cancelled_one_takes_no_step_and_no_message(repo, env):
    def begin(token, tool, **arguments):
        return client.begin(tool, {"progressToken": token}, **arguments)

    def await_progress(*tokens):
        awaited = set(tokens)
        while awaited:
            message = client.receive()
            assert "id" not in message
            awaited.discard(message["params"]["progressToken"])

    def cancel(id):
        client.send(method="notifications/cancelled", params={"requestId": id})

    name = env.start("sleep 600").name
    with raw(repo, env, "2026-07-28") as client:
        client.call("file_list", path=".")
        command = begin(0, "run_cmd", command="sleep 600")
        for token in range(1, 64):
            begin(token, "processes", action="wait", name=name)
        await_progress(*range(64))
        dropped = begin(64, "file_write", target_file="dropped", contents="")
        listing = begin(65, "file_list", path=".")
        await_progress(64, 65)
        cancel(dropped)
        env.say("Use tabs.")
        await_progress(65)

        cancel(command)
        while "id" not in (reply := client.receive()):
            pass
        assert reply["id"] == listing and "says: Use tabs." in str(reply)
        assert env.run("test -e dropped").exit_code == 1
        env.stop()


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_a_call_out_of_reach_still_asks_for_roots(repo, home, tmp_path, mode):
    other = Repo(tmp_path / "other")

    async def roots(_):
        return ListRootsResult(roots=[Root(uri=other.path.as_uri())])

    with connect(repo.path, list_roots_callback=roots, mode=mode) as agent:
        assert agent.json("list") == agent.json("list") == []
        assert agent.json("list", environment_source=str(other.path)) == []


def test_only_a_call_like_an_answered_one_is_taken():
    def line(id, **params):
        message = {"jsonrpc": "2.0", "id": id, "method": "tools/call"}
        return json.dumps(message | {"params": {"name": "tool", "_meta": MODERN} | params}).encode()

    def begin(*_):
        raise LookupError

    passed = []
    fast_path = FastPath(begin, passed.append, lambda _: None)
    fast_path.from_client(line(1))
    fast_path.from_sdk(b'{"jsonrpc":"2.0","id":1,"result":{"content":[]}}')
    with pytest.raises(LookupError):
        fast_path.from_client(line(2, _meta=MODERN | {"vendor/turn": 2}))

    others = [
        line(3, _meta={}),
        line(4, _meta=MODERN | {"progressToken": []}),
        line(5, inputResponses={}),
        line(6),  # Behind a message that the SDK may not have acted on yet.
        b"\xff not JSON\n",
    ]
    for each in others:
        fast_path.from_client(each)
    assert passed[1:] == others
    fast_path.close()
