"""One call of a tool, whichever way it arrived."""

from collections.abc import Mapping
from typing import Any

from hutch.core.records import Caller
from hutch.core.text import one_line
from hutch.tools.invocation import Invocation
from hutch.tools.toolbox import Answer, Toolbox

PROGRESS_SECONDS = 2.0
MOST_CALLS = 64
"""More than these at once wait for their turn."""

# Seconds, a little under each client's timeout for a call. Most give up after a minute.
_PATIENCE = {"codex": 280, "gemini": 570, "opencode": 570, "claude-code": 570, "mcp": 280}
_USUAL_PATIENCE = 50


class ToolCall:
    def __init__(
        self, toolbox: Toolbox, name: str, arguments: Mapping[str, Any], patience: float | None
    ) -> None:
        self._toolbox, self._name, self._arguments = toolbox, name, arguments
        self._invocation = Invocation(self._note, patience or _patience_of(toolbox.session.caller))
        self._latest = "Working"

    @property
    def progress(self) -> str:
        return one_line(self._latest, 200)

    def run(self) -> Answer:
        return self._toolbox.call(self._name, self._arguments, self._invocation)

    def cancel(self) -> None:
        self._invocation.cancel()

    def _note(self, line: str) -> None:
        self._latest = line


def _patience_of(caller: Caller) -> float:
    name = (caller.name or "").lower()
    known = (seconds for start, seconds in _PATIENCE.items() if f"{name}-".startswith(f"{start}-"))
    return next(known, _USUAL_PATIENCE)
