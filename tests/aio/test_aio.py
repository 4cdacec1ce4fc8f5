"""The awaited SDK: its names and types, overlapping calls and cancellation."""

import asyncio
import inspect
import threading
from contextlib import aclosing

import pytest

import hutch
from hutch import aio, errors

NOT_AWAITED = {"acting_as"}


async def until(check):
    async with asyncio.timeout(60):
        while not await check():
            await asyncio.sleep(0.02)


async def cancelled(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


@pytest.mark.parametrize("name", ["Project", "Environment", "Changes"])
def test_every_method_has_its_awaited_form(name):
    blocking, awaited = getattr(hutch, name), getattr(aio, name)
    for member in (each for each in dir(blocking) if not each.startswith("_")):
        assert hasattr(awaited, member), f"add {name}.{member} to hutch/aio/objects.py"
        ours, theirs = getattr(awaited, member), getattr(blocking, member)
        if inspect.isfunction(theirs) and member not in NOT_AWAITED:
            signature = inspect.signature(theirs)
            is_iterator = "Iterator" in str(signature.return_annotation)
            is_right = inspect.isasyncgenfunction if is_iterator else inspect.iscoroutinefunction
            assert is_right(ours), member
            assert [*inspect.signature(ours).parameters] == [*signature.parameters]


def test_a_rewind_during_a_command_says_what_is_in_the_way(env):
    async def main():
        awaited = aio.Environment(env)
        running = asyncio.create_task(awaited.run("touch began; sleep 600"))
        await awaited.run("until [ -e began ]; do sleep .02; done")
        with pytest.raises(errors.Refused, match="a shared command is running"):
            await awaited.rewind(0)
        await cancelled(running)

    asyncio.run(main())


def test_calls_overlap_on_one_environment(env):
    async def main(env):
        waiting = asyncio.create_task(
            env.run("touch a; until [ -e b -a -e c ]; do sleep .02; done")
        )
        await env.run("until [ -e a ]; do sleep .02; done; touch b")
        await env.write("c", "")
        assert (await waiting).exit_code == 0
        await env.run("cd src; export A=1", persistent=True)
        assert (await env.run("echo $A $PWD", persistent=True)).stdout == "1 /workdir/src\n"
        assert (await env.run("sleep 600", patience=0)).process
        assert (await env.run("sleep 600", timeout=0.1)).timed_out
        assert [each.path for each in await (await env.changes()).files] == ["a", "b", "c"]
        with pytest.raises(errors.IsAFolder):
            await env.read("src")
        await env.delete(force=True)

    asyncio.run(asyncio.wait_for(main(aio.Environment(env)), 120))


def test_the_time_limit_for_a_command_applies(project):
    env = aio.Environment(project.create(config={"limits": {"command_seconds": 0.2}}))
    assert asyncio.run(env.run("sleep 600")).timed_out


def test_no_pool_of_threads_makes_a_call_wait_for_another():
    async def main():
        barrier = threading.Barrier(200, timeout=60)
        return await asyncio.gather(*(aio.call(barrier.wait) for _ in range(200)))

    assert sorted(asyncio.run(main())) == [*range(200)]


def test_cancelling_ends_a_command_and_drops_a_queued_one(repo):
    async def main():
        async with aio.open(repo.path) as project:
            env = await project.create()
            for shared in (True, False):
                started = asyncio.Event()
                notify = asyncio.get_running_loop().call_soon_threadsafe
                running = asyncio.create_task(
                    env.run(
                        "echo; sleep 654 & sleep 654",
                        shared=shared,
                        on_output=lambda *_: notify(started.set),  # noqa: B023
                    )
                )
                await started.wait()
                if not shared:
                    calls = [env.run("touch queued", shared=False), env.write("queued", "")]
                    queued = [asyncio.create_task(each) for each in calls]
                    await env.inspect()
                    for each in queued:
                        await cancelled(each)
                await cancelled(running)
                assert (await env.log())[-1].ended_by == "cancel"
                left = await env.run("ls queued; cat /proc/[0-9]*/cmdline | grep -ac 'sleep.65[4]'")
                assert left.stdout == "0\n"

            async with aclosing(env.follow()) as steps:
                assert [(await anext(steps)).step for _ in range(5)] == [0, 1, 2, 3, 4]
                await cancelled(await begun(anext(steps)))
            await cancelled(await begun(env.wait("paused")))

    async def begun(call):
        task = asyncio.ensure_future(call)
        await asyncio.sleep(0)
        return task

    asyncio.run(asyncio.wait_for(main(), 120))


def test_a_cancelled_creation_leaves_nothing(home, busybox_tar):
    async def main():
        lines = []
        async with aio.scratch(
            {"image": f"rootfs:{busybox_tar}"}, progress=lines.append
        ) as project:
            first = await project.create(name="first")
            slow = asyncio.create_task(project.create(config={"setup": ["sleep 600"]}))
            await until(lambda: aio.call(lambda: "setup: sleep 600" in lines))
            await cancelled(slow)
            for seconds in (0, 0.002, 0.01, 0.03):
                for call in (project.create(), first.fork()):
                    task = asyncio.create_task(call)
                    await asyncio.sleep(seconds)
                    if task.done():
                        await task.result().delete(force=True)
                    else:
                        await cancelled(task)
            assert [env.id async for env in project.environments()] == ["first"]
            folder = home / "worker/environments" / project.id
            assert [each.name for each in folder.iterdir()] == ["first"]

    asyncio.run(main())


def test_commands_that_are_cancelled_together_go_no_further(home):
    async def main():
        async with aio.scratch() as project:
            env = await project.create()
            for round in range(6):
                script = f"mktemp /tmp/{round}-XXXXXX; sleep 60; touch /tmp/late"
                tasks = [asyncio.create_task(env.run(script)) for _ in range(8)]
                await env.run(f"until [ $(ls /tmp/{round}-* | wc -l) = 8 ]; do sleep 0.02; done")
                await asyncio.gather(*map(cancelled, tasks))
            assert (await env.run("test -e /tmp/late")).exit_code == 1

    asyncio.run(main())
