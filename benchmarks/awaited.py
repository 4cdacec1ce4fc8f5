"""200 commands over 20 environments: awaited, and from threads."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import hutch
from benchmarks.harness import measure_with_pauses, ratio, scratch, size
from tests.support import images


def main():
    count, each = size(20, 2), size(10, 2)
    with scratch(), hutch.scratch({"image": f"rootfs:{images.busybox_tar()}"}) as project:
        envs = [project.create() for _ in range(count)]

        def with_threads():
            def work(env):
                for _ in range(each):
                    assert env.run("echo step >>log").exit_code == 0

            with ThreadPoolExecutor(count) as pool:
                list(pool.map(work, envs))

        async def awaited():
            async def work(env):
                for _ in range(each):
                    assert (await env.run("echo step >>log")).exit_code == 0

            await asyncio.gather(*(work(hutch.aio.Environment(env)) for env in envs))

        title = f"{count * each} commands over {count} environments"
        ours, threads = measure_with_pauses(
            {
                f"{title}, awaited": lambda: asyncio.run(awaited()),
                f"{title}, threads": with_threads,
            },
            rounds=30,
            warmup=1,
        )
        ratio(ours, threads, at_most=1)
