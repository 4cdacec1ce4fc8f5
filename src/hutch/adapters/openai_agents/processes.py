"""Commands that a model starts, and then polls or types at."""

import asyncio
import codecs
import threading
from contextlib import suppress
from typing import Any

from agents.sandbox.errors import PtySessionNotFoundError
from agents.sandbox.session.pty_types import (
    PtyExecUpdate,
    allocate_pty_process_id,
    clamp_pty_yield_time_ms,
    resolve_pty_write_yield_time_ms,
    truncate_text_by_tokens,
)

import hutch
import hutch.aio
from hutch.adapters._environments import raise_if_deleted
from hutch.errors import NotFound

MOST_UNREAD = 16 << 20
FIRST_WAIT = 10.0


class _Process:
    """Collects a command's output. With a `terminal`, it follows that background command."""

    def __init__(
        self, env: hutch.Environment, argv: list[str], options: dict[str, Any], terminal: str | None
    ) -> None:
        self.terminal = terminal
        self._lock = threading.Lock()
        self._unread = bytearray()
        self._dropped = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self.exit_code = asyncio.create_task(hutch.aio.call(self._follow, env, argv, options))

    def take_output(self, *, last: bool) -> str:
        with self._lock:
            notice = f"[... {self._dropped:,} bytes dropped ...]\n" if self._dropped else ""
            text = self._decoder.decode(self._unread, last)
            self._unread, self._dropped = bytearray(), 0
        return notice + text

    def _follow(self, env: hutch.Environment, argv: list[str], options: dict[str, Any]) -> int:
        if not self.terminal:
            result = env.run(
                argv, shared=True, on_output=lambda _, data: self._add(data), **options
            )
            raise_if_deleted(env, result)
            return result.exit_code
        for data in env.stream_logs(self.terminal):
            self._add(data)
        code = next(each.exit_code for each in env.processes() if each.name == self.terminal)
        return -1 if code is None else code

    def _add(self, data: bytes) -> None:
        with self._lock:
            self._unread += data
            self._dropped += max(0, len(self._unread) - MOST_UNREAD)
            del self._unread[:-MOST_UNREAD]


class Processes:
    def __init__(self, env: hutch.Environment) -> None:
        self._env = env
        self._running: dict[int, _Process] = {}

    def __contains__(self, id: int) -> bool:
        return id in self._running

    async def start(self, argv: list[str], options: dict[str, Any], *, tty: bool) -> int:
        terminal = None
        if tty:
            started = await hutch.aio.call(lambda: self._env.start(argv, tty=True, **options))
            terminal = started.name
        id = allocate_pty_process_id(set(self._running))
        self._running[id] = _Process(self._env, argv, options, terminal)
        return id

    async def poll(
        self, id: int, typed: str | None, seconds: float | None, max_tokens: int | None
    ) -> PtyExecUpdate:
        """Wait for the command's end, and return its new output. `typed` is None at the start."""
        if not (process := self._running.get(id)):
            raise PtySessionNotFoundError(session_id=id)
        if typed and not process.exit_code.done():
            if not (terminal := process.terminal):
                # The framework recognises this sentence, and explains it to the model.
                raise RuntimeError("stdin is not available for this process")
            await hutch.aio.call(self._env.send_input, terminal, typed.encode())
        await asyncio.wait([process.exit_code], timeout=_wait_ms(typed, seconds) / 1000)
        if ended := process.exit_code.done():
            self._running.pop(id, None)
        text, tokens = truncate_text_by_tokens(process.take_output(last=ended), max_tokens)
        return PtyExecUpdate(
            process_id=None if ended else id,
            output=text.encode(),
            exit_code=process.exit_code.result() if ended else None,
            original_token_count=tokens,
        )

    async def end_all(self) -> None:
        processes, self._running = list(self._running.values()), {}
        for process in processes:
            process.exit_code.cancel()
        await asyncio.gather(*(each.exit_code for each in processes), return_exceptions=True)
        for process in processes:
            if process.terminal and process.exit_code.cancelled():
                with suppress(NotFound):
                    await hutch.aio.call(self._env.stop, process.terminal)


def _wait_ms(typed: str | None, seconds: float | None) -> int:
    if typed is None:
        return clamp_pty_yield_time_ms(int((FIRST_WAIT if seconds is None else seconds) * 1000))
    wanted = int((seconds or 0) * 1000)
    return resolve_pty_write_yield_time_ms(yield_time_ms=wanted, input_empty=not typed)
