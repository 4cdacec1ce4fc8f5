"""One call of a tool, whichever way it arrived."""

import base64
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hutch.core.records import Caller
from hutch.core.text import one_line
from hutch.functions.invocation import Invocation
from hutch.integrations.agents.allowed_repositories import roots_for_one_call
from hutch.tools.toolbox import Toolbox, ToolResult

PROGRESS_SECONDS = 2.0
MAX_CONCURRENT_CALLS = 64
"""Further calls wait until one of these ends."""

# Seconds, a little under each client's timeout for a call. Most give up after a minute.
_PATIENCE = {"codex": 280, "gemini": 570, "opencode": 570, "claude-code": 570, "mcp": 280}
_DEFAULT_PATIENCE = 50


class ToolCall:
    def __init__(
        self,
        toolbox: Toolbox,
        name: str,
        arguments: Mapping[str, Any],
        patience: float | None,
        slots: threading.Semaphore,
    ) -> None:
        """It runs once it has one of the `slots`, which all of a server's calls share."""
        self._slots = slots
        self._toolbox, self._name, self._arguments = toolbox, name, arguments
        self._invocation = Invocation(
            on_progress=self._set_progress,
            patience=patience or _patience_of(toolbox.session.caller),
        )
        self._progress = "Working"
        self._arrived = time.monotonic()

    @property
    def progress(self) -> str:
        return one_line(self._progress, 200)

    def run(self, roots: Sequence[Path] = ()) -> ToolResult:
        self._progress = f"Waiting for one of the {MAX_CONCURRENT_CALLS} calls under way to end"
        with self._slots, roots_for_one_call(roots):
            self._progress = "Working"
            return self._toolbox.call(
                self._name, self._arguments, self._invocation, arrived=self._arrived
            )

    def cancel(self) -> None:
        self._invocation.cancel()

    def _set_progress(self, line: str) -> None:
        self._progress = line


def content_of(result: ToolResult) -> list[dict[str, str]]:
    """A result's content blocks, as MCP spells them."""
    blocks = [{"type": "text", "text": result.text.encode(errors="replace").decode()}]
    if image := result.image:
        data = base64.b64encode(image.data).decode()
        blocks.append({"type": "image", "data": data, "mimeType": image.media_type})
    return blocks


def _patience_of(caller: Caller) -> float:
    name = (caller.name or "").lower()
    known = (seconds for start, seconds in _PATIENCE.items() if f"{name}-".startswith(f"{start}-"))
    return next(known, _DEFAULT_PATIENCE)
