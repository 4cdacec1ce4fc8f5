"""Tasks through the runner of the OpenAI Agents SDK, which has no suite for providers."""

import asyncio
import io
import json
import os
import tarfile
from pathlib import Path

import pytest
from agents import RunConfig, Runner, RunState
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig, errors
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import File
from agents.sandbox.manifest import Environment
from agents.sandbox.snapshot import LocalSnapshot
from agents.testing import ScriptedModel, assistant_message, function_call

import hutch
from hutch.adapters.openai_agents import HutchSandboxClient
from tests.support.repos import small_repo

IMAGE = os.environ["IMAGE"]


@pytest.fixture
def scratch():
    with hutch.scratch() as opened:
        yield opened


@pytest.fixture
def project(tmp_path):
    with hutch.open(small_repo(tmp_path / "repo").path) as opened:
        yield opened


def agent_that_runs(first, second, **options):
    """The second command waits for approval, which ends the run and saves its state."""

    async def is_second(context, arguments, call_id):
        return call_id == "second"

    def configure(tools):
        tools.exec_command.needs_approval = is_second

    calls = [
        [function_call("exec_command", {"cmd": command, "yield_time_ms": 30_000}, call_id=id)]
        for id, command in {"first": first, "second": second}.items()
    ]
    model = ScriptedModel([*calls, [assistant_message("Done")]])
    shell = Shell(configure_tools=configure)
    return SandboxAgent(name="Coder", model=model, capabilities=[shell], **options)


async def run(agent, client, input):
    config = RunConfig(sandbox=SandboxRunConfig(client=client), tracing_disabled=True)
    return await Runner.run(agent, input, run_config=config)


async def approved(agent, result):
    """Through JSON, as in another process."""
    state = await RunState.from_json(agent, json.loads(json.dumps(result.to_state().to_json())))
    state.approve(*state.get_interruptions())
    return state


def last_output(result):
    outputs = [item.output for item in result.new_items if item.type == "tool_call_output_item"]
    return outputs[-1].partition("Output:\n")[2]


async def test_a_throwaway_run_resumes_from_its_snapshot(scratch):
    manifest = Manifest(
        entries={"task": File(content=b"given\n"), "k[e]y": File(content=b"k\n", ephemeral=True)},
        environment=Environment(value={"WORD": "set"}),
    )
    agent = agent_that_runs(
        "echo 'echo $WORD' > tool; chmod +x tool; ln tool hard; ln -s /bin/sh link; mkdir empty;"
        "echo changed >> task; echo changed >> 'k[e]y'; echo kept > key; touch /outside",
        "pwd; cat task 'k[e]y' key; ./hard; readlink link; ls -d empty /outside 2>/dev/null",
        default_manifest=manifest,
    )
    client = HutchSandboxClient(scratch, image=IMAGE)

    paused = await run(agent, client, "Work")
    assert scratch.list() == []
    result = await run(agent, client, await approved(agent, paused))

    assert result.final_output == "Done"
    expected = ["/workspace", "given", "changed", "k", "kept", "set", "/bin/sh", "empty"]
    assert last_output(result).split() == expected
    assert scratch.list() == []


async def test_work_without_a_snapshot_is_not_deleted(scratch, caplog):
    agent = agent_that_runs("echo work > file; rm /bin/tar", "true")

    await run(agent, HutchSandboxClient(scratch, image=IMAGE, name="only"), "Work")

    assert scratch.get("only").read("file") == "work\n"
    assert "only is kept" in caplog.text and "status 127" in caplog.text


async def test_a_projects_environment_stays_for_review(project):
    agent = agent_that_runs(
        "echo one > new", "cat new by-hand; echo two >> new; git log -1 --format=%s"
    )
    client = HutchSandboxClient(project, name="task")
    snapshots = set(Path.home().rglob("*.tar"))

    paused = await run(agent, client, "Work")
    env = project.get("task")
    env.write("by-hand", "between the runs\n")
    result = await run(agent, client, await approved(agent, paused))

    assert last_output(result) == "one\nbetween the runs\nStart\n"
    assert "+one\n+two" in env.diff()
    assert set(Path.home().rglob("*.tar")) == snapshots
    env.delete(force=True)
    with pytest.raises(errors.WorkspaceStartError, match="cannot resume"):
        await run(agent, client, await approved(agent, paused))


async def test_a_snapshot_replaces_the_files_but_not_the_clone(project, tmp_path):
    snapshot = LocalSnapshot(id="saved", base_path=tmp_path)
    source, target = project.create(), project.create()
    target.run("touch stale; ln -s /etc outside")

    async with await HutchSandboxClient(source).create(snapshot=snapshot) as session:
        await session.write(Path("new"), io.BytesIO(b"text"))
    async with await HutchSandboxClient(target).create(snapshot=snapshot) as session:
        status = await session.exec("git status --short")

    assert status.stdout == b"?? new\n"
    with tarfile.open(tmp_path / "saved.tar") as archive:
        assert "./new" in archive.getnames() and "./.git" not in archive.getnames()
    with pytest.raises(hutch.errors.InvalidInput, match="outside the workspace"):
        await HutchSandboxClient(source).create(manifest=Manifest(root="/elsewhere"))


async def test_commands_files_and_their_errors(scratch):
    session = await HutchSandboxClient(scratch, image=IMAGE).create()
    assert not await session.running()
    await session.start()

    result = await session.exec(r"printf '\377'; id -un >&2; exit 3", user="nobody")
    assert (result.stdout, result.stderr, result.exit_code) == (b"\xff", b"nobody\n", 3)
    assert b"bytes dropped" in (await session.exec("head -c 17000000 /dev/zero")).stdout
    await session.apply_patch({"type": "create_file", "path": "a/b", "diff": "+one\n"})
    await session.apply_patch({"type": "update_file", "path": "a/b", "diff": "-one\n+two\n"})
    assert (await session.read(Path("a/b"))).read().strip() == b"two"
    await session.exec("ln -s /etc outside; chmod 600 a/b")
    for error, call in [
        (errors.ExecTimeoutError, session.exec("sleep 600", timeout=0.2)),
        (errors.WorkspaceReadNotFoundError, session.read(Path("missing"))),
        (errors.WorkspaceArchiveReadError, session.read(Path("a"))),
        (errors.WorkspaceArchiveReadError, session.read(Path("a/b"), user="nobody")),
        (errors.WorkspaceArchiveWriteError, session.write(Path("a"), io.BytesIO())),
        (errors.WorkspaceArchiveWriteError, session.hydrate_workspace(io.BytesIO(b"x" * 999))),
        (errors.InvalidManifestPathError, session.read(Path("outside/passwd"))),
    ]:
        with pytest.raises(error):
            await call

    running = asyncio.create_task(session.exec("touch begun; sleep 600"))
    await session.exec("until test -e begun; do sleep 0.05; done")
    scratch.get(session.state.environment).delete(force=True)
    for lost in (running, session.exec("true"), session.pty_exec_start("true")):
        with pytest.raises(errors.ExecTransportError) as raised:
            await lost
        assert raised.value.retryable is False
    assert not await session.running()


async def test_commands_that_outlast_their_call(scratch):
    env = scratch.create(image=IMAGE)
    async with await HutchSandboxClient(env).create() as session:

        async def finish(first, typed):
            update = await session.pty_write_stdin(
                session_id=first.process_id, chars=typed, yield_time_s=30
            )
            return (first.output + update.output).split(), update.exit_code, update.process_id

        def start(command, tty=False):
            return session.pty_exec_start(command, tty=tty, yield_time_s=0)

        slow = await start("echo a; until test -e go; do sleep 0.05; done; echo b; exit 4")
        with pytest.raises(RuntimeError, match="stdin is not available"):
            await finish(slow, "typed")
        env.write("go", "")
        assert await finish(slow, "") == ([b"a", b"b"], 4, None)
        with pytest.raises(errors.PtySessionNotFoundError):
            await finish(slow, "")

        asking = await start("read word; echo got-$word; exit 5", tty=True)
        assert await finish(asking, "this\n") == ([b"this", b"got-this"], 5, None)

        await start("sleep 600")
        await start("sleep 600", tty=True)

    assert "sleep 600" not in env.run("ps").stdout


async def test_steps_are_an_agents_and_a_paused_workspace_can_be_saved(scratch):
    env = scratch.create(image=IMAGE)
    async with await HutchSandboxClient(env).create() as session:
        await session.exec("true")
        assert [*env.steps()][-1].actor == "agent"

        env.pause()
        for tty in (False, True):
            refused = await session.pty_exec_start("true", tty=tty)
            assert b"paused" in refused.output and refused.exit_code == 1
        for call in (session.exec("true"), session.write(Path("a"), io.BytesIO())):
            with pytest.raises(errors.SandboxError, match="paused"):
                await call
        assert tarfile.is_tarfile(await session.persist_workspace())


async def test_a_patch_never_puts_a_mask_in_the_place_of_a_secret(monkeypatch):
    monkeypatch.setenv("TOKEN", "dummy-value-12345678")
    with hutch.scratch({"image": IMAGE, "secrets": {"TOKEN": {"from": "env://TOKEN"}}}) as scratch:
        env = scratch.create()
        env.run(r'printf "token=$TOKEN\ndebug=0\n" >secret; printf "***\ndebug=0\n" >plain')
        patch = {"type": "update_file", "diff": "@@\n-debug=0\n+debug=1\n"}
        async with await HutchSandboxClient(env).create() as session:
            for move_to in (None, "moved"):
                with pytest.raises(errors.SandboxError, match="holds a secret"):
                    await session.apply_patch({**patch, "path": "secret", "move_to": move_to})
            await session.apply_patch({**patch, "path": "plain", "move_to": "moved"})

        assert env.run('grep -c "$TOKEN" secret').stdout == "1\n"
        assert env.read("moved") == "***\ndebug=1\n"


async def test_resuming_in_a_deleted_environment_that_was_passed_in(project):
    client = HutchSandboxClient(env := project.create())
    session = await client.create()
    env.delete(force=True)

    with pytest.raises(errors.WorkspaceStartError, match="cannot resume"):
        await client.resume(session.state)


async def test_a_deleted_environment_is_not_said_to_be_kept(scratch, caplog):
    client = HutchSandboxClient(scratch, image=IMAGE)
    session = await client.create(snapshot=LocalSnapshot(id="lost", base_path=Path.cwd()))
    await session.start()
    scratch.get(session.state.environment).delete(force=True)

    with pytest.raises(errors.SandboxError):
        await session.stop()
    assert "is kept" not in caplog.text
