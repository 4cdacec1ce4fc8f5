"""An agent's program inside an environment, as a transport for the protocol's messages."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from queue import SimpleQueue

from hutch.acp.paths import Json
from hutch.agent.inside import AgentRun
from hutch.core.streams import Stream
from hutch.core.text import one_line, size_text, without_escapes
from hutch.errors import Error
from hutch.util.threads import start_thread

_MAX_MESSAGE = 32 << 20
_EXIT_SECONDS = 2
_RECORDING_SECONDS = 30

log = logging.getLogger(__name__)


class AgentProcess:
    """It starts at once. `drain` waits while the editor is behind, which holds up the agent."""

    def __init__(self, run: AgentRun, name: str, drain: Callable[[], Awaitable[None]]) -> None:
        self._run, self._name, self._drain = run, name, drain
        self._loop = asyncio.get_running_loop()
        self._input: SimpleQueue[bytes | None] = SimpleQueue()
        self._lines: asyncio.Queue[bytes | None] = asyncio.Queue(maxsize=16)
        self._unfinished = bytearray()
        self._is_closing = False
        self._failure: Error | None = None
        self.ended: asyncio.Future[Error] = self._loop.create_future()
        """Why it can take no more messages. Its step is recorded by then."""
        start_thread(self._serve)

    async def send(self, message: Json) -> None:
        self._input.put(json.dumps(message).encode() + b"\n")

    async def receive(self) -> Json | None:
        while (line := await self._lines.get()) is not None:
            with suppress(ConnectionError):
                await self._drain()
            with suppress(ValueError, RecursionError):
                if isinstance(message := json.loads(line), dict):
                    return message
            if line.strip():
                log.warning("%s: %s", self._name, one_line(line.decode(errors="replace"), 300))
        return None

    async def close(self) -> None:
        """End its input, as an editor would, and then the program itself."""
        self._is_closing = True
        self._input.put(None)
        while not self._lines.empty():
            self._lines.get_nowait()
        if not (await asyncio.wait([self.ended], timeout=_EXIT_SECONDS))[0]:
            self._run.cancel()
            await asyncio.wait([self.ended], timeout=_RECORDING_SECONDS)

    def _serve(self) -> None:
        reason = Error(f"the connection to {self._name} broke")
        try:
            step = self._run.serve(iter(self._input.get, None), self._on_output)
            how = f"was ended ({step.ended_by})" if step.ended_by else "has ended"
            said = without_escapes(step.output).strip().split("\n")[-5:]
            reason = self._failure or Error(
                f"{self._name} {how}, with status {step.exit_code}",
                hint="\n".join(one_line(line, 300) for line in (*said, *step.notes) if line),
            )
        except Error as error:
            reason = error
        finally:
            self._input.put(None)
            with suppress(RuntimeError):  # The loop has ended.
                self._loop.call_soon_threadsafe(self.ended.set_result, reason)
                self._hand_over(None)

    def _on_output(self, stream: Stream, data: bytes) -> None:
        if stream is Stream.STDERR:
            log.warning("%s", without_escapes(data.decode(errors="replace")).rstrip("\n"))
            return
        *ends, rest = data.split(b"\n")
        for end in ends:
            line, self._unfinished = bytes(self._unfinished + end), bytearray()
            self._hand_over(line)
        self._unfinished += rest
        if len(self._unfinished) > _MAX_MESSAGE:
            self._failure = Error(f"{self._name} sent a message of over {size_text(_MAX_MESSAGE)}")
            self._unfinished.clear()
            self._run.cancel()

    def _hand_over(self, line: bytes | None) -> None:
        if not (self._is_closing or (line and self._failure)):
            asyncio.run_coroutine_threadsafe(self._lines.put(line), self._loop).result()
