"""`hutch acp`, driven by the protocol's own client."""

import asyncio
import json
import os
from contextlib import asynccontextmanager
from pathlib import Path

import acp
import pytest
from acp import schema

from hutch import Comment
from hutch.core.config import Config, Network
from hutch.core.providers import PROVIDERS
from tests.support import eventually
from tests.support.commands import HUTCH
from tests.support.scripted_model import Call, Say
from tests.support.tools import tool

KEY = "sk-test-0123456789abcdef"
OWN_AGENT = str(Path(__file__).with_name("shell_agent.py"))
WAIT_FOR_GO = "os.system('until [ -e /tmp/go ]; do sleep 0.05; done')"
SHELLS = {
    "gemini": ("gemini-2.5-flash", lambda script: Call("run_shell_command", command=script)),
    "opencode": ("m", lambda script: Call("bash", command=script, description="Do it")),
}


class Editor:
    """It offers its files and terminals, and notes any use of them."""

    def __init__(self):
        self.updates, self.calls = [], []

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, tool_call, **_):
        self.calls.append(tool_call)
        outcome = schema.AllowedOutcome(outcome="selected", option_id="yes")
        return schema.RequestPermissionResponse(outcome=outcome)

    async def read_text_file(self, **request):
        self.calls.append(request)

    write_text_file = create_terminal = read_text_file

    async def prompt(self, session, text, *attached):
        self.updates.clear()
        blocks = [schema.TextContentBlock(type="text", text=text), *attached]
        return (await self.agent.prompt(session_id=session, prompt=blocks)).stop_reason

    async def until(self, condition):
        await asyncio.to_thread(eventually, condition)

    @property
    def text(self):
        chunks = (each for each in self.updates if isinstance(each, schema.AgentMessageChunk))
        return "".join(each.content.text for each in chunks)

    @property
    def diffs(self):
        calls = [each for each in self.updates if isinstance(each, schema.ToolCallStart)]
        return [
            (each.path, each.old_text, each.new_text) if each.type == "diff" else each.content.text
            for call in calls
            if call.tool_call_id.startswith("hutch-")
            for each in call.content
        ]


@asynccontextmanager
async def editor_with(*arguments, **variables):
    """It starts the command outside any repository, as an editor may."""
    keys = {name for each in PROVIDERS.values() for name in (each.key_variable, each.url_variable)}
    variables |= {name: os.environ[name] for name in os.environ.keys() - keys - variables.keys()}
    editor = Editor()
    started = acp.spawn_agent_process(editor, HUTCH, "acp", *arguments, env=variables, cwd="/")
    async with asyncio.timeout(240), started as (editor.agent, editor.process):
        files = schema.FileSystemCapabilities(read_text_file=True, write_text_file=True)
        offered = schema.ClientCapabilities(fs=files, terminal=True)
        await editor.agent.initialize(protocol_version=1, client_capabilities=offered)
        yield editor
        editor.process.stdin.close()
        await editor.process.wait()


@pytest.mark.slow
@pytest.mark.parametrize("agent", SHELLS)
def test_a_real_agent_works_inside(agent, project, repo, model, debian_tar, tmp_path):
    (tmp_path / agent).symlink_to(tool(agent))
    name, shell = SHELLS[agent]
    env = project.create(config=Config(image=f"rootfs:{debian_tar}", network=Network(mode="off")))
    model.key = KEY
    model.play(shell("echo 'print(2)' > src/app.py; env | rev > /seen"), "All done.")
    model.play(Say("Too late.", seconds=120), "Documented.")
    variables = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "OPENAI_BASE_URL": model.base_url,
        "GOOGLE_GEMINI_BASE_URL": model.url,
        "OPENAI_API_KEY": KEY,
        "GEMINI_API_KEY": KEY,
    }

    async def converse():
        arguments = ("--agent", agent, "--model", name, "--env", env.id)
        async with editor_with(*arguments, **variables) as editor:
            opened = await editor.agent.new_session(cwd=str(repo.path), mcp_servers=[])
            session = opened.session_id
            assert await editor.prompt(session, f"Change {repo.path}/src/app.py") == "end_turn"
            assert "All done." in editor.text and f"hutch apply {env.id}" in editor.text
            assert editor.diffs == [(f"{repo.path}/src/app.py", 'print("hello")\n', "print(2)\n")]
            assert "Change /workdir/src/app.py" in model.requests[0].text
            assert KEY not in env.run("rev /seen").stdout and not editor.calls

            slow = asyncio.create_task(editor.prompt(session, "Think hard"))
            await editor.until(lambda: len(model.requests) == 3)
            assert env.inspect().status == "working"
            await editor.agent.cancel(session_id=session)
            assert await slow == "cancelled"

            env.stop()
            await editor.until(lambda: env.inspect().status == "finished")
            env.comment([Comment("src/app.py", 1, "Why two?")])
            assert await editor.prompt(session, "Go on") == "end_turn"
            assert (editor.text, editor.diffs) == ("Documented.", [])
            assert "All done." in model.requests[-1].text
            assert "src/app.py:1\n> print(2)\nWhy two?" in model.requests[-1].text

    asyncio.run(converse())
    turns = [(step.actor, step.model) for step in env.log() if step.model]
    prompts = [turn.prompt for actor, turn in turns if actor == "user"]
    assert prompts == ["Change /workdir/src/app.py", "Think hard", "Go on"]
    assert {"All done.", "Documented."} <= {turn.reply for _, turn in turns}
    assert "jsonrpc" not in env.log_text()
    assert repo.git("status", "--porcelain") == ""


PROBE = """
call = dict(toolCallId="1", title="Edit", locations=[{"path": "app.py"}, {"path": "/etc/hosts"}])
call["content"] = [
    {"type": "diff", "path": "/workdir/../etc/hosts", "newText": "/workdir"},
    {"type": "terminal", "terminalId": "1"},
]
options = [{"optionId": "yes", "name": "Yes", "kind": "allow_once"}]
answers = [
    ask("session/request_permission", toolCall=call, options=options),
    ask("fs/read_text_file", path="/workdir/README.md"),
    ask("terminal/create", command="true"),
]
json.dump([seen, answers], open("/tmp/seen", "w"))
open("[a](b).bin", "wb").write(bytes(3)); os.remove("app.py")
say("Probed.")
"""


def test_the_agent_gets_nothing_of_the_editors_and_paths_are_translated(project, repo, tmp_path):
    (link := tmp_path / "my link").symlink_to(repo.path)
    server = schema.McpServerStdio(name="notes", command="/bin/notes", args=[KEY], env=[])
    uri = (link / "README.md").as_uri()
    attached = [
        schema.ResourceContentBlock(type="resource_link", name="README.md", uri=f"{uri}#L1"),
        schema.EmbeddedResourceContentBlock(
            type="resource", resource=schema.TextResourceContents(uri=uri, text=str(link))
        ),
        schema.ImageContentBlock(type="image", data="AAAA", mime_type="image/png"),
    ]

    async def converse():
        async with editor_with("--agent", OWN_AGENT) as editor:
            with pytest.raises(acp.RequestError, match="not in a git repository"):
                await editor.agent.new_session(cwd="/", mcp_servers=[])
            await editor.agent.new_session(cwd=str(link), mcp_servers=[])
            await editor.until(lambda: editor.updates)
            opened = await editor.agent.new_session(cwd=f"{link}/src", mcp_servers=[server])
            assert len(project.list()) == 2
            await editor.prompt(opened.session_id, PROBE, *attached)
        return editor

    editor = asyncio.run(converse())
    (env,) = project.environments()
    (hello, new, prompt), (permission, *refused) = json.loads(env.read("/tmp/seen"))
    assert "true" not in json.dumps(hello["params"]["clientCapabilities"])
    assert new["params"] == {"cwd": "/workdir/src", "mcpServers": []}
    assert [each.get("uri") or each["text"] for each in prompt["params"]["prompt"][1:]] == [
        "file:///workdir/README.md#L1",
        f"file:///workdir/README.md:\n{link}",
    ]
    assert permission["result"]["outcome"]["optionId"] == "yes"
    assert [each["error"]["code"] for each in refused] == [-32601, -32601]
    (call,) = editor.calls
    assert [each.path for each in call.locations] == [f"{link}/src/app.py"]
    assert [(each.path, each.new_text) for each in call.content] == [
        (f"/{env.id}.hutch/etc/hosts", "/workdir")
    ]
    assert editor.diffs == [
        r"src/\[a\](b).bin: new file, binary: 3 B",
        (f"{link}/src/app.py", 'print("hello")\n', ""),
    ]
    assert "environment: notes." in editor.text and "attached image" in editor.text
    assert env.inspect().title.startswith("call = dict(")
    assert [step.model.reply for step in env.log() if step.model] == [None, "Probed."]


def test_no_work_is_lost_when_either_side_dies(project, repo):
    def writing(name, then):
        return f"open('/workdir/{name}', 'w').write('kept'); say('Wrote it.'); {then}"

    async def converse():
        async with editor_with("--agent", OWN_AGENT) as editor:
            session = (await editor.agent.new_session(cwd=str(repo.path))).session_id
            (env,) = project.environments()
            assert "with your next prompt" in env.say("Mind the gap.").notes[0]
            repeat = "say(str(request['params']['prompt'][1:]))"
            await editor.prompt(session, repeat)
            assert "says: Mind the gap." in editor.text
            await editor.prompt(session, repeat)
            assert editor.text == "[]"

            script = writing("crash", f"{WAIT_FOR_GO}; sys.exit('out of ideas')")
            crash = asyncio.create_task(editor.prompt(session, script))
            await editor.until(lambda: editor.text == "Wrote it.")
            env.say("Too late.")
            env.run("touch /tmp/go")
            with pytest.raises(acp.RequestError, match=r"(?s)status 1.*of ideas.*without getting"):
                await crash
            assert "without getting" not in editor.text
            assert editor.diffs == [(f"{repo.path}/crash", None, "kept")]

            env.pause()
            with pytest.raises(acp.RequestError, match=r"(?s)is paused.*Run `hutch resume"):
                await editor.prompt(session, "pass")
            env.resume()

            script = writing("killed", "__import__('time').sleep(600)")
            stuck = asyncio.create_task(editor.prompt(session, script))
            await editor.until(lambda: editor.text == "Wrote it.")
            editor.process.kill()
            with pytest.raises(ConnectionError):
                await stuck
        await editor.until(lambda: env.log()[-1].ended_by == "cancel")

        async with editor_with("--agent", OWN_AGENT) as editor:
            await editor.agent.load_session(cwd=str(repo.path), session_id=session, mcp_servers=[])
            assert editor.text == "Said long ago."
            stuck = asyncio.create_task(editor.prompt(session, script.replace("killed", "deaf")))
            await editor.until(lambda: "Wrote it." in editor.text)
            await editor.agent.cancel(session_id=session)
            assert await stuck == "cancelled"
            assert editor.diffs == [(f"{repo.path}/deaf", None, "kept")]
        assert editor.process.returncode == 0
        return env

    env = asyncio.run(converse())
    assert [each.path for each in env.changes().files] == ["crash", "deaf", "killed"]
    env.merge()
    env.delete()


def test_only_turns_count_against_the_minutes(project, repo):
    env = project.create()
    env.set_budget(minutes=1 / 60)

    async def converse():
        async with editor_with("--agent", OWN_AGENT, "--env", env.id) as editor:
            session = (await editor.agent.new_session(cwd=str(repo.path))).session_id
            spent = env.budget().spent.seconds
            await asyncio.sleep(1.2)
            await editor.agent.close_session(session_id=session)
            assert not env.log()[-1].ended_by and env.budget().spent.seconds == spent

            session = (await editor.agent.new_session(cwd=str(repo.path))).session_id
            with pytest.raises(acp.RequestError, match="minutes is spent"):
                await editor.prompt(session, "__import__('time').sleep(600)")

    asyncio.run(converse())
    assert env.log()[-1].ended_by == "budget"


def test_what_a_program_is_refused_between_prompts_does_not_block(project, repo):
    env = project.create(config=Config(network=Network(mode="off")))
    refused = "curl -sf http://side.test"
    later = f"os.system('(until [ -e /tmp/go ]; do sleep 0.05; done; {refused}2) &')"

    def hosts():
        return [each.host for _, each in env.network_log()]

    async def converse():
        async with editor_with("--agent", OWN_AGENT, "--env", env.id) as editor:
            session = (await editor.agent.new_session(cwd=str(repo.path))).session_id
            await editor.prompt(session, f"os.system('{refused}')")
            await editor.until(lambda: env.inspect().status == "blocked")
            await editor.prompt(session, later)
            await editor.until(lambda: env.inspect().status != "blocked")
            env.write("/tmp/go", "")
            await editor.until(lambda: "side.test2" in hosts())
            assert env.inspect().status != "blocked"
            env.stop()
            await editor.until(lambda: env.inspect().status == "finished")

    asyncio.run(converse())


def test_an_agent_that_needs_an_adapter_is_refused(cli):
    assert "claude-agent-acp" in cli("acp", "--agent", "claude", check=False).stderr
