"""Running the command `on_status` of the user's own config when a status changes."""

import os
import subprocess
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from hutch.client.config.sources import user_source
from hutch.client.git.repository import Repository
from hutch.core.environments import Status, Summary
from hutch.core.text import one_line
from hutch.errors import Error
from hutch.wire.connection import Connection

# Every step flips between these two, so they count only once they have lasted.
_TRANSIENT: tuple[Status, ...] = ("working", "idle")
_DEBOUNCE_SECONDS = 1.0
_RECENT = timedelta(seconds=10)
_TIMEOUT_SECONDS = 60


class StatusCommand:
    """A hook of the link. What an agent can write, such as the title, is passed in variables."""

    def __init__(self) -> None:
        self._announced: dict[tuple[str, str], Status] = {}
        self._timers: dict[tuple[str, str], threading.Timer] = {}

    def __call__(
        self, repository: Repository, _: Connection, before: Summary | None, now: Summary
    ) -> None:
        key = repository.id, now.id
        if before is None:  # The status may be new, or the link may just have started.
            is_recent = datetime.now(UTC) - now.updated < _RECENT
            self._announced[key] = "idle" if is_recent else now.status
        elif before.status == now.status:
            return
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if not (command := _configured()):
            self._announced[key] = now.status
            return
        delay = _DEBOUNCE_SECONDS if now.status in _TRANSIENT else 0
        timer = threading.Timer(delay, self._announce, (command, repository, now))
        if delay:
            self._timers[key] = timer
        timer.start()

    def _announce(self, command: str, repository: Repository, now: Summary) -> None:
        key = repository.id, now.id
        previous, self._announced[key] = self._announced.get(key, "idle"), now.status
        if previous == now.status:
            return
        variables = {
            "HUTCH_ENV": now.id,
            "HUTCH_TITLE": one_line(now.title, 200),
            "HUTCH_STATUS": now.status,
            "HUTCH_PREVIOUS_STATUS": previous,
        }
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(
                ["sh", "-c", command],
                cwd=repository.root,
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                timeout=_TIMEOUT_SECONDS,
            )


def _configured() -> str | None:
    """Read at each change, so that an edit counts at once. `hutch create` reports a broken file."""
    with suppress(Error):
        command: str | None = user_source().settings.get("on_status")
        return command
    return None
