"""Up to its tool list, a client is answered without the SDK. No client may be able to tell."""

import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import anyio
import pytest
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS

from hutch.core.records import Caller
from hutch.integrations.agents.allowed_repositories import AllowedRepositories
from hutch.mcp.handshake import Handshake
from hutch.mcp.server import ToolServer
from hutch.tools.session import Session
from hutch.tools.toolbox import Toolbox
from tests.support.commands import HUTCH

CLIENT = {"name": "a-client", "version": "1", "title": "A client", "websiteUrl": "about:blank"}
CAPABILITIES = {
    "roots": {"listChanged": True},
    "elicitation": {"form": {"applyDefaults": True}, "url": {}},
    "sampling": {},
    "experimental": {"vendor/thing": {"on": [1]}},
}
INITIALIZED = {"jsonrpc": "2.0", "method": "notifications/initialized"}


def request(method, id=1, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method} | ({"params": params} if params else {})


def initialize(version="2025-06-18", **changes):
    params = {"protocolVersion": version, "capabilities": CAPABILITIES, "clientInfo": CLIENT}
    return request("initialize", **params | changes)


def stateless(method, version=MODERN_PROTOCOL_VERSIONS[0], **params):
    meta = {"protocolVersion": version, "clientInfo": CLIENT, "clientCapabilities": CAPABILITIES}
    meta = {f"io.modelcontextprotocol/{key}": value for key, value in meta.items()}
    return request(method, _meta=meta, **params)


def opening(version):
    if version in MODERN_PROTOCOL_VERSIONS:
        return [stateless("server/discover", version), stateless("tools/list", version)]
    return [initialize(version), INITIALIZED, request("tools/list", _meta={"progressToken": 0})]


def lines(messages):
    return [json.dumps(each).encode() + b"\n" for each in messages]


def open_session(caller):
    return Session(AllowedRepositories(Path()), caller=caller)


def without_the_sdk(messages):
    handshake = Handshake(lambda: Toolbox(open_session(Caller())).tools)
    return [json.loads(each) for each in handshake.answers(lines(messages))], handshake


async def from_the_sdk(messages):
    (send, incoming), (outgoing, receive) = (anyio.create_memory_object_stream() for _ in range(2))
    answers = []
    with closing(ToolServer(open_session)) as server, receive:
        options = server.protocol.create_initialization_options()
        async with anyio.create_task_group() as tasks, send:
            tasks.start_soon(server.protocol.run, incoming, outgoing, options)
            for each in messages:
                await send.send(SessionMessage(jsonrpc_message_adapter.validate_python(each)))
                if "id" in each:
                    answer = (await receive.receive()).message
                    answers.append(answer.model_dump(by_alias=True, exclude_unset=True))
    return answers


@pytest.mark.parametrize("version", [*HANDSHAKE_PROTOCOL_VERSIONS, *MODERN_PROTOCOL_VERSIONS])
def test_the_answers_are_the_sdks(version):
    answers, _ = without_the_sdk(opening(version))

    assert answers == anyio.run(from_the_sdk, opening(version))
    assert answers[1]["result"]["tools"]


@pytest.mark.parametrize(
    "messages",
    [
        [initialize("1999-01-01")],
        [initialize(clientInfo={"name": "no version"})],
        [initialize(capabilities={"roots": {"listChanged": "perhaps"}})],
        [initialize() | {"id": None}],
        [request("tools/list")],
        [initialize(), initialize()],
        [initialize(), request("tools/list", cursor="next")],
        [initialize(), stateless("tools/list")],
        [stateless("server/discover", "2099-01-01")],
        [stateless("server/discover"), initialize()],
        [stateless("server/discover"), request("tools/list")],
        [[initialize()]],
    ],
)
def test_anything_unusual_is_left_to_the_sdk(messages):
    answers, handshake = without_the_sdk([*messages, request("tools/list")])

    assert len(answers) == len(messages) - 1
    assert handshake.for_sdk[len(answers) :] == lines(messages[-1:])


@pytest.mark.parametrize("version", ["2025-11-25", "2026-07-28"])
def test_the_sdk_takes_over_and_knows_the_client(repo, env, version):
    arguments = {"environment_id": env.id, "command": "true"}
    call = stateless if version in MODERN_PROTOCOL_VERSIONS else request
    messages = [
        *opening(version),
        call("tools/call", name="environment_run_cmd", arguments=arguments),
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

    with subprocess.Popen([HUTCH, "stdio"], cwd=repo.path, **pipes) as server:
        server.stdin.writelines(lines(messages))
        server.stdin.flush()
        *_, called = answers = [json.loads(server.stdout.readline()) for _ in range(3)]
        server.stdin.close()
        assert server.stdout.read() == b""

    assert [each["id"] for each in answers] == [1, 1, 1] and not called["result"]["isError"]
    assert env.log()[-1].actor_name == "a-client"


def test_the_sdk_is_not_imported_before_the_handshake():
    script = "import sys, hutch.mcp.stdio; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"mcp", "mcp_types", "pydantic"} & {*imported}
