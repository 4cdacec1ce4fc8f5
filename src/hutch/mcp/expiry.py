"""Noticing that an HTTP client has gone. It need not say so, and it has no connection to close."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from hutch.mcp.server import ToolServer

IDLE_SECONDS = 10 * 60.0
"""After this long, a client's environments become `finished`. It loses nothing if it comes back."""
SESSION_SECONDS = 24 * 3600.0
"""After this long, its session ends, unless it holds the right to environments under `--own`."""


class SessionExpiry:
    """A session is idle while it has no open request. An open event stream counts as one."""

    def __init__(self, server: ToolServer, *, keep_sessions: bool) -> None:
        self._keep_sessions = keep_sessions
        self._server = server
        self._open_requests: Counter[str] = Counter()
        self._last_seen: dict[str, float] = {}

    @contextmanager
    def request(self, session_id: str | None) -> Iterator[None]:
        if session_id is None:
            yield
            return
        self._open_requests[session_id] += 1
        try:
            yield
        finally:
            self._open_requests -= Counter([session_id])
            self._last_seen[session_id] = time.monotonic()

    async def run(self) -> None:
        """Runs until it is cancelled."""
        while True:
            await asyncio.sleep(IDLE_SECONDS / 20)
            # Clients with no session cannot be told apart, so each of their environments expires
            # by its own last call, and the state that they share never does.
            idle: list[str | None] = [None]
            for session_id, last_seen in list(self._last_seen.items()):
                seconds = 0 if session_id in self._open_requests else time.monotonic() - last_seen
                if seconds >= SESSION_SECONDS and not self._keep_sessions:
                    del self._last_seen[session_id]
                    self._server.end_session(session_id)
                elif seconds >= IDLE_SECONDS:
                    idle.append(session_id)
            # In a thread, since it waits for any call that is connecting to a slow runner.
            await asyncio.to_thread(self._server.disconnect_idle, idle, IDLE_SECONDS)
