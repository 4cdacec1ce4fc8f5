"""The connections and queries that an environment attempted, kept for its next step's record."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from hutch.core.records import MOST_LISTED, NetworkAttempt, Query
from hutch.core.text import printable, shortened

_MAX_NOTES = 10
_MAX_PATH_LENGTH = 500
_MAX_SQL_LENGTH = 4000


@dataclass
class Activity:
    network: list[NetworkAttempt] = field(default_factory=list)
    queries: list[Query] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    omitted: dict[str, int] = field(default_factory=dict)


class Recorder:
    def __init__(self, scrub: Callable[[str], str]) -> None:
        self._scrub = scrub
        self._lock = threading.Lock()
        self._reset()

    def attempt(self, attempt: NetworkAttempt) -> None:
        attempt = replace(
            attempt,
            host=self._scrub(attempt.host),
            method=attempt.method and shortened(self._scrub(attempt.method), _MAX_PATH_LENGTH),
            path=attempt.path and shortened(self._scrub(attempt.path), _MAX_PATH_LENGTH),
            reason=attempt.reason and self._scrub(attempt.reason),
        )
        with self._lock:
            if attempt not in self._attempts and len(self._attempts) >= MOST_LISTED // 2:
                attempt = replace(attempt, method=None, path=None)  # Hosts matter more.
            if attempt not in self._attempts:
                if len(self._attempts) >= MOST_LISTED:
                    if attempt.allowed or not self._allowed:
                        self._omitted["network"] += 1
                        return
                    # A refusal takes the place of the newest attempt that was allowed.
                    self._omitted["network"] += self._attempts.pop(self._allowed.pop())
                if attempt.allowed:
                    self._allowed.append(attempt)
            self._attempts[attempt] += 1

    def query(self, query: Query) -> None:
        sql, reason = self._scrub(query.sql), query.reason and self._scrub(query.reason)
        sql = sql if len(sql) <= _MAX_SQL_LENGTH else sql[:_MAX_SQL_LENGTH] + "…"
        # The last tenth of the list is reserved for refusals.
        room = MOST_LISTED * 9 // 10 if query.allowed else MOST_LISTED
        with self._lock:
            if len(self._queries) < room:
                self._queries.append(replace(query, sql=sql, reason=reason))
            else:
                self._omitted["queries"] += 1

    def note(self, text: str) -> None:
        """Add a sentence to the result of the next step."""
        text = printable(self._scrub(text))
        with self._lock:
            if len(self._notes) >= _MAX_NOTES and text not in self._notes:
                text = "More was refused; the step's record lists it all."
            self._notes[text] = None

    def pending(self) -> list[NetworkAttempt]:
        with self._lock:
            return self._attempts_with_counts()

    def drain(self) -> Activity:
        with self._lock:
            activity = Activity(
                self._attempts_with_counts(), self._queries, list(self._notes), dict(self._omitted)
            )
            self._reset()
        return activity

    def _attempts_with_counts(self) -> list[NetworkAttempt]:
        return [replace(each, count=count) for each, count in self._attempts.items()]

    def _reset(self) -> None:
        self._attempts: Counter[NetworkAttempt] = Counter()
        self._allowed: list[NetworkAttempt] = []
        self._queries: list[Query] = []
        self._notes: dict[str, None] = {}
        self._omitted: Counter[str] = Counter()
