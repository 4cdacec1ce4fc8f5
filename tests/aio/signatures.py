"""What a type checker sees of `hutch.aio`. mypy checks this file, and nothing runs it."""

from typing import assert_type

import hutch
import hutch.aio


async def use() -> None:
    async with hutch.aio.scratch(name="a") as project:
        env = await (await project.create(image="a")).fork()
        assert_type(env, hutch.aio.Environment)
        assert_type(await env.run("a", timeout=1), hutch.Result)
        assert_type(await (await env.changes()).diff(), str)
        async for step in env.steps(1):
            assert_type(step, hutch.Step)
        # Strict mode reports these comments if the mistakes pass.
        await env.run("a", timeout="long")  # type: ignore[arg-type]
        await hutch.aio.open(folder=".")  # type: ignore[call-arg]
