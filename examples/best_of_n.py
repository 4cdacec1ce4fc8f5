"""Best of N: prepare once, let each attempt work in a fork, and print the winner's diff."""

import asyncio

import hutch.aio

CHECKS = {"test": "sh test.sh"}
# Each of these stands for an agent's attempt. tool_loop.py shows a model at work.
ATTEMPTS = [
    "echo 'echo $(($1 * $2))' >add.sh",
    "echo 'echo $(($1 + $2))' >add.sh",
    "echo 'expr $1 + $2' >add.sh; echo 'It works now.' >NOTES.md",
]


async def attempt(
    prepared: hutch.aio.Environment, script: str
) -> tuple[hutch.aio.Environment, bool]:
    fork = await prepared.fork()
    await fork.run(script)
    return fork, all(check.passed for check in await fork.check(CHECKS))


async def main() -> None:
    async with hutch.aio.scratch() as project:
        prepared = await project.create("Fix add.sh")
        await prepared.write("add.sh", "echo $(($1 - $2))\n")
        await prepared.write("test.sh", 'test "$(sh add.sh 2 3)" = 5\n')
        before = await prepared.changes()

        results = await asyncio.gather(*(attempt(prepared, script) for script in ATTEMPTS))
        passing = [await before.to(await fork.changes()) for fork, passed in results if passed]
        print(f"{len(passing)} of {len(results)} attempts pass. The smallest:")
        print(min([await each.diff() for each in passing], key=len))


asyncio.run(main())
