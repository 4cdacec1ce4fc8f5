"""The list of environments, kept up to date for the pages that wait on it."""

import threading
import time
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import asdict, replace

from hutch.core.environments import Summary
from hutch.errors import Error, NotFound
from hutch.sdk.checkout_state import CheckoutState, checkout_state
from hutch.sdk.environment import Environment
from hutch.sdk.listing import Listed, with_work
from hutch.sdk.overview import Note, by_urgency, notes_on
from hutch.sdk.project import Project, context_of
from hutch.sdk.watcher import Watcher
from hutch.util.threads import start_thread

_WORK_SECONDS = 1.5
"""Nothing announces the user's commits and edits, so the state of the work is polled."""
_REST_SECONDS = 0.25
_WAIT_SECONDS = 20


class Card(Listed, frozen=True, kw_only=True):
    notes: list[Note]
    tunnels: list[tuple[int, int]]
    """Each forwarded port, with the port on loopback that leads to it."""


class Overview(Struct, frozen=True):
    version: int
    environments: list[Card]
    checkout: CheckoutState
    problems: list[str]


class Board:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._changed = threading.Condition()
        self._summaries = {each.id: each for each in project.list()}
        self._judged: dict[str, Listed] = {}
        self._tunnels: dict[str, dict[int, int]] = {}
        self._checkout = checkout_state(project)
        self._problems: list[str] = []
        self._version, self._asked = 0, time.monotonic()
        self._is_due, self._is_closed = threading.Event(), False
        self._watcher = Watcher(context_of(project))
        start_thread(self._follow_steps)
        start_thread(self._follow_work)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        self._is_due.set()
        self._watcher.close()

    def summaries(self) -> list[Summary]:
        with self._changed:
            return list(self._summaries.values())

    def summary(self, env: str) -> Summary:
        if found := self._summaries.get(env):
            return found
        raise NotFound(f"there is no environment {env}", hint="It may have been deleted.")

    def environment(self, env: str) -> Environment:
        return Environment(self._project, env, self.summary(env).runner)

    def refresh(self) -> None:
        """Look at the user's checkout now."""
        self._is_due.set()

    def overview(self, after: int | None) -> Overview:
        """Waits a while for a version other than `after`."""
        self._asked = time.monotonic()
        with self._changed:
            self._changed.wait_for(lambda: self._version != after or self._is_closed, _WAIT_SECONDS)
            # By age, not by the last step, so that busy environments do not keep changing places.
            newest = sorted(self._summaries.values(), key=lambda each: each.created, reverse=True)
            cards = by_urgency(map(self._card, newest))
            return Overview(self._version, cards, self._checkout, self._problems)

    def _card(self, summary: Summary) -> Card:
        """The state of the work may be a moment older than the summary."""
        judged = self._judged.get(summary.id)
        listed = replace(judged, **asdict(summary)) if judged else Listed(**asdict(summary))
        tunnels = sorted(self._tunnels.get(summary.id, {}).items())
        return Card(**asdict(listed), notes=notes_on(listed), tunnels=tunnels)

    def _follow_steps(self) -> None:
        while change := self._watcher.next():
            with self._changed:
                if change.summary:
                    self._summaries[change.env] = change.summary
                else:
                    self._summaries.pop(change.env, None)
                self._publish()
            self._is_due.set()

    def _follow_work(self) -> None:
        while not self._is_closed:
            self._is_due.clear()
            if time.monotonic() - self._asked < 2 * _WAIT_SECONDS:
                try:
                    self._judge()
                except (Error, OSError) as error:
                    with self._changed:
                        if self._problems != [str(error)]:
                            self._problems = [str(error)]
                            self._publish()
            time.sleep(_REST_SECONDS)
            self._is_due.wait(_WORK_SECONDS)

    def _judge(self) -> None:
        project, context = self._project, context_of(self._project)
        listed = project.list()
        problems = [f"The runner {name}: {error}" for name, error in project.unreachable.items()]
        judged = {each.id: each for each in with_work(context, listed)}
        tunnels = {}
        for each in listed:
            with suppress(Error):
                if each.ports:
                    tunnels[each.id] = Environment(project, each.id, each.runner).ports()
        found = judged, tunnels, checkout_state(project), problems
        with self._changed:
            if found != (self._judged, self._tunnels, self._checkout, self._problems):
                self._judged, self._tunnels, self._checkout, self._problems = found
                self._publish()

    def _publish(self) -> None:
        self._version += 1
        self._changed.notify_all()
