"""The official MCP client, run in the thread that is timed. The tests' one adds two hand-overs."""

import asyncio
import os
from contextlib import closing, contextmanager

from mcp import Client, StdioServerParameters

from tests.support.commands import HUTCH
from tests.support.mcp_client import Agent


class _ThisThread:
    """Stands in for a portal to another thread's loop."""

    def __init__(self, loop):
        self._loop = loop

    def start_task_soon(self, function, *arguments):
        self._loop.run_until_complete(task := self._loop.create_task(function(*arguments)))
        return task


@contextmanager
def connect(source):
    server = StdioServerParameters(command=HUTCH, args=["stdio"], cwd=source, env=dict(os.environ))
    with closing(asyncio.new_event_loop()) as loop:
        opened, done = loop.create_future(), loop.create_future()

        async def hold():
            async with Client(server) as client:
                opened.set_result(client)
                await done

        holding = loop.create_task(hold())
        loop.run_until_complete(asyncio.wait([opened, holding], return_when="FIRST_COMPLETED"))
        try:
            yield Agent(_ThisThread(loop), opened.result(), source)
        finally:
            done.set_result(None)
            loop.run_until_complete(holding)
