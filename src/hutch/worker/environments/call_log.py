"""What became of an environment's recent calls, so that a retry never repeats one."""

import os
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hutch.worker.environments.journal import State
from hutch.worker.system.linux import descriptor, write_all

REMEMBERED_CALLS = 64
_MAX_LOADED = 2048


class CallLog:
    """Calls that made a step are in the journal. Those that started a command are also in a file.

    The file lists one call id a line, up to an empty line. It is overwritten in place, which
    needs no new inode and usually no new block.
    """

    def __init__(self, folder: Path, states: Sequence[State]) -> None:
        self._file = folder / "begun"
        self._steps = {state.call_id: state.step for state in states[-REMEMBERED_CALLS:]}
        self._running: set[str] = set()
        lost = []
        with suppress(FileNotFoundError):
            listed = self._file.read_text(errors="replace").partition("\n\n")[0].splitlines()
            lost = [call for call in listed[-_MAX_LOADED:] if call not in self._steps]
        self._lost = deque(lost, max(REMEMBERED_CALLS, len(lost)))

    def step_of(self, call: str) -> int | None:
        return self._steps.get(call)

    def is_lost(self, call: str) -> bool:
        """Whether the call started a command, and then ended without a step."""
        return call in self._lost

    def note_started(self, call: str) -> None:
        """Call before the command starts, so that the note survives a crash at any later point."""
        if call:
            lines = "\n".join([*self._lost, *self._running, call])
            with descriptor(os.open(self._file, os.O_WRONLY | os.O_CREAT, 0o600)) as file:
                write_all(file, f"{lines}\n\n".encode())
            self._running.add(call)

    def note_recorded(self, state: State) -> None:
        self._running.discard(state.call_id)
        self._steps[state.call_id] = state.step
        if len(self._steps) > REMEMBERED_CALLS:
            del self._steps[next(iter(self._steps))]

    def note_failed(self, call: str) -> None:
        if call in self._running:
            self._lost.append(call)
            self._running.remove(call)
