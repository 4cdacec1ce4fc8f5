"""An awaited `run` that the loop sends gives what one in a thread gives."""

import asyncio
import threading
from dataclasses import replace

import pytest

import hutch
from hutch import aio, errors
from hutch.aio import calls, commands
from hutch.client.connection.workers import Workers
from hutch.sdk.daemons import daemon_status, stop_daemons
from hutch.sdk.environment import connection_of
from hutch.wire.frames import WINDOW
from tests.aio.test_aio import cancelled, until
from tests.support import eventually
from tests.support.crashes import kill


@pytest.fixture
def config(home, busybox_tar):
    return {"image": f"rootfs:{busybox_tar}"}


@pytest.fixture
def env(config):
    with hutch.scratch(config) as project:
        yield project.create()


@pytest.fixture(autouse=True)
def threads(monkeypatch):
    """For each thread that an awaited call took: "whole" for all of the call, or else "rest"."""
    taken = []

    def watch(module, label, start_call=calls.start_call):
        monkeypatch.setattr(module, "start_call", lambda *a: taken.append(label) or start_call(*a))

    watch(calls, "whole")
    watch(commands, "rest")
    # Otherwise the path would depend on the clock, except in a scratch project without a name.
    monkeypatch.setattr(Workers, "_is_link_check_due", lambda _: False)
    return taken


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, 120))


def outcome(coroutine):
    try:
        result = run(coroutine)
    except (errors.Error, TypeError) as error:
        return type(error), str(error)
    step = result.step
    return replace(result, step=None), step.command, step.explanation, step.ended_by, step.actor


async def started(env, script="touch started; sleep 600", **options):
    task = asyncio.create_task(env.run(script, **options))
    await asyncio.sleep(0)  # It is sent before another thread can make the stream busy.
    await until(lambda: asyncio.to_thread(exists, env.blocking, "started"))
    return task


def exists(env, path):
    return env.run(["test", "-e", path], shared=True).exit_code == 0


def test_both_paths_give_the_same(env, threads):
    awaited = aio.Environment(env)
    for command, options, expected in [
        ("echo a; echo b >&2; exit 3", {}, []),
        (["printf", r"\377"], {"explanation": "why", "input": None}, []),
        ("echo $A $PWD $0; id -u", {"env": {"A": "1"}, "cwd": "/", "user": "7", "shell": "sh"}, []),
        ("cd /tmp", {"persistent": True}, []),
        ("sleep 600", {"timeout": 0.1}, []),
        ("seq 1000", {"max_output": 100, "shared": False}, []),
        (f"yes | head -c {3 * WINDOW}", {}, ["rest"]),
        ("true", {"timeout": -1}, ["rest"]),
        ("#" * WINDOW, {}, ["rest"]),
        ("true", {"max_output": -1}, []),
        ("\ud800", {}, []),
        (7, {}, []),
        ("cat", {"input": "a"}, ["whole"]),
        ("true", {"unknown": 1}, ["whole"]),
    ]:
        threads.clear()
        fast = outcome(awaited.run(command, **options))
        assert threads == expected, options
        assert fast == outcome(awaited.run(command, on_start=lambda _: None, **options))
        assert threads == [*expected, "whole"]


def test_a_project_with_a_checkout_shares_its_refs_in_a_thread(project, threads):
    assert run(aio.Environment(project.create()).run("true")).exit_code == 0
    assert threads == ["whole"]


def test_cancelling_ends_a_command_and_drops_a_queued_one(env, threads):
    async def main(env):
        running = await started(env, shared=False)
        queued = asyncio.create_task(env.run("touch queued", shared=False))
        await asyncio.sleep(0)
        await cancelled(queued)
        await cancelled(running)

    run(main(aio.Environment(env)))
    assert "whole" not in threads
    assert env.log()[-1].ended_by == "cancel"
    assert not exists(env, "queued")


def test_a_waiting_command_reports_progress_outside_the_loop(env, threads):
    heard = []
    env.project.progress = lambda line: heard.append((line, threading.current_thread()))

    async def main(env):
        running = await started(env, shared=False)
        queued = asyncio.create_task(env.run("echo a", shared=False))
        await until(lambda: asyncio.to_thread(bool, heard))
        await cancelled(running)
        assert (await queued).stdout == "a\n"

    run(main(aio.Environment(env)))
    assert "whole" not in threads
    assert "sleep 600" in heard[0][0] and heard[0][1] is not threading.current_thread()


def test_a_blocked_loop_holds_up_no_output(env):
    async def main():
        script = f"yes | head -c {3 * WINDOW}; touch done"
        task = asyncio.create_task(aio.Environment(env).run(script))
        await asyncio.sleep(0)
        waiting = env.run("until [ -e done ]; do sleep .02; done", shared=True, timeout=60)
        assert waiting.exit_code == 0
        assert len((await task).stdout) == 3 * WINDOW

    run(main())


def test_a_closed_loop_leaves_the_connection_working(env):
    async def abandon():
        waiting = aio.Environment(env).run("until [ -e go ]; do sleep .02; done", shared=False)
        waiting.send(None)
        return waiting

    waiting = run(abandon())
    env.run("touch go", shared=True)
    worker = connection_of(env).worker
    eventually(lambda: any("until" in (each.command or "") for each in env.log()))
    assert env.run("true").exit_code == 0 and not worker.closed
    waiting.close()


def test_secrets_are_supplied_and_a_lost_worker_is_reported(own_home, config, threads, monkeypatch):
    async def lose(env):
        task = await started(env, "echo; touch started; sleep 600")
        await asyncio.to_thread(kill, daemon_status().worker.pid)
        with pytest.raises(errors.Error) as caught:
            await task
        return caught.value

    monkeypatch.setenv("TOKEN", "a-long-enough-secret")
    config["secrets"] = {"TOKEN": {"from": "env://TOKEN"}}
    with hutch.scratch(config, name="kept") as project:
        env = aio.Environment(project.create())
        stop_daemons()
        env.blocking.inspect()
        assert run(env.run('test -n "$TOKEN"')).exit_code == 0
        assert threads == ["rest"]
        assert isinstance(run(lose(env)), errors.Disconnected)
        assert threads == ["rest", "rest"]
        assert run(env.run("echo a")).stdout == "a\n"


def test_a_closed_project_says_so(config):
    with hutch.scratch(config) as project:
        env = aio.Environment(project.create())
    with pytest.raises(errors.NotFound, match="was closed"):
        run(env.run("true"))
