"""The official MCP client, run in the thread that is timed.

The client in `tests.support` runs in another thread, which adds two thread switches to each call.
"""

import asyncio
import os
from contextlib import closing, contextmanager

from mcp import Client, StdioServerParameters

from tests.support.commands import HUTCH
from tests.support.mcp_client import Agent


class _InlinePortal:
    """Like anyio's blocking portal, but it runs the event loop in the calling thread."""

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

        async def keep_open():
            async with Client(server) as client:
                opened.set_result(client)
                await done

        client_task = loop.create_task(keep_open())
        loop.run_until_complete(asyncio.wait([opened, client_task], return_when="FIRST_COMPLETED"))
        try:
            yield Agent(_InlinePortal(loop), opened.result(), source)
        finally:
            done.set_result(None)
            loop.run_until_complete(client_task)
