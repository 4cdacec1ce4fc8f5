"""MCP on standard input and output. The SDK is imported only after the handshake."""

import io
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from functools import partial
from itertools import chain
from queue import SimpleQueue
from typing import IO, TYPE_CHECKING, cast

from hutch.core.records import Actor, Caller
from hutch.mcp.fast_path import FastPath, Send
from hutch.mcp.handshake import Handshake
from hutch.tools.definition import Tool
from hutch.tools.session import Session
from hutch.tools.toolbox import Toolbox
from hutch.util.threads import run_in_pool

if TYPE_CHECKING:
    from hutch.mcp.server import ToolServer


class _MessageFile(io.TextIOBase):
    """The file that the SDK reads and writes, a whole message at a time."""

    def __init__(self, incoming: SimpleQueue[bytes], send: Send) -> None:
        self._incoming, self._send = incoming, send

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        return self._incoming.get().decode(errors="replace")

    def write(self, text: str, /) -> int:
        self._send(text.encode())
        return len(text)


def serve_stdio(open_session: Callable[[Caller], Session], patience: float | None) -> None:
    source, sink = _take_over_standard_streams()
    writing = threading.Lock()

    def write(line: bytes) -> None:
        with writing, suppress(OSError):  # A client that has gone also ends the input.
            sink.write(line)
            sink.flush()

    def list_tools() -> list[Tool]:
        with closing(Toolbox(open_session(Caller(Actor.AGENT)))) as toolbox:
            return toolbox.tools

    def write_unless_repeated(line: bytes) -> None:
        if not handshake.is_repeated(line):
            write(line)

    handshake = Handshake(list_tools)
    for answer in handshake.answers(source):
        write(answer)

    import asyncio

    from hutch.mcp.server import ToolServer

    with closing(ToolServer(open_session, patience)) as server:
        asyncio.run(_serve(server, chain(handshake.for_sdk, source), write_unless_repeated))


async def _serve(server: "ToolServer", lines: Iterable[bytes], write: Send) -> None:
    import anyio
    from mcp.server.stdio import stdio_server

    for_sdk: SimpleQueue[bytes] = SimpleQueue()
    fast_path = FastPath(partial(server.new_call, None), for_sdk.put, write)

    def read() -> None:
        try:
            for line in lines:
                fast_path.from_client(line)
        finally:
            for_sdk.put(b"")
            fast_path.close()

    run_in_pool(read)
    file = anyio.wrap_file(cast(IO[str], _MessageFile(for_sdk, fast_path.from_sdk)))
    async with stdio_server(file, file) as (incoming, outgoing):
        options = server.protocol.create_initialization_options()
        await server.protocol.run(incoming, outgoing, options)


def _take_over_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """From here on, no child process can read the client's messages or print among ours."""
    source, sink = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return source, sink
