"""MCP on standard input and output."""

import io
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import IO, cast

import anyio
from mcp.server.stdio import stdio_server

from hutch.mcp.fast_path import FastPath
from hutch.mcp.server import ToolServer
from hutch.util.threads import run_in_pool


class _MessageFile(io.TextIOBase):
    """The file that the SDK reads and writes, a whole message at a time."""

    def __init__(self, incoming: SimpleQueue[bytes], send: Callable[[bytes], object]) -> None:
        self._incoming, self._send = incoming, send

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        return self._incoming.get().decode(errors="replace")

    def write(self, text: str, /) -> int:
        self._send(text.encode())
        return len(text)


async def serve_stdio(server: ToolServer) -> None:
    source, sink = _take_over_standard_streams()
    for_sdk: SimpleQueue[bytes] = SimpleQueue()
    writing = threading.Lock()

    def write(line: bytes) -> None:
        with writing, suppress(OSError):  # A client that has gone also ends the input.
            sink.write(line)
            sink.flush()

    fast_path = FastPath(partial(server.new_call, None), for_sdk.put, write)

    def read() -> None:
        try:
            for line in source:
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
