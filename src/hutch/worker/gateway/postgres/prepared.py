"""What the name of a prepared statement means to the server, for the record."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from hutch.worker.gateway.postgres.pipeline import Pipeline
from hutch.worker.gateway.postgres.protocol import Malformed

T = TypeVar("T")

NAME_LENGTH = 63
"""The server reads no more of a name."""
_MAX_REMEMBERED = 1000
_MAX_UNANSWERED_BYTES = 64 << 20
_BYTES_EACH = 500


@dataclass(eq=False)
class Prepared:
    sql: str
    """Empty if it was refused."""
    unguarded: bytes | None
    """Its text and types as the client sent them, if it is one that runs without the guard."""
    batch: int
    is_recorded: bool = False
    is_accepted: bool = False


class PreparedStatements:
    """A Parse can fail, and leave its name to an earlier statement.

    Where the server has not yet said which it is, the record gets `PREPARE` for each statement that
    the name may mean, and then `EXECUTE`.
    """

    def __init__(self, pipeline: Pipeline, record: Callable[[str], None]) -> None:
        self._pipeline = pipeline
        self._record = record
        self._meanings: dict[bytes, deque[Prepared]] = {}
        """The last that the server accepted, and then those that it has not answered."""
        self._named_in_sql: set[bytes] = set()
        self._unanswered_bytes = 0

    def add(self, name: bytes, prepared: Prepared) -> Callable[[bool], None]:
        """Returns what to call with whether the server accepted it."""
        meanings = self._meanings.get(name, deque())
        meanings.append(prepared)
        size = _BYTES_EACH + len(prepared.sql) + len(prepared.unguarded or b"")
        self._unanswered_bytes += size
        if self._unanswered_bytes > _MAX_UNANSWERED_BYTES:
            raise Malformed("too many messages wait for an answer")
        if forgotten := remember(self._meanings, name, meanings):
            self._record_prepares(forgotten[0], [it for it in forgotten[1] if not it.is_recorded])

        def on_answer(is_accepted: bool) -> None:
            self._unanswered_bytes -= size
            prepared.is_accepted = is_accepted
            if self._pipeline.is_unsure and not prepared.is_recorded:
                self._record_prepares(name, [prepared])
            if not is_accepted:
                meanings.remove(prepared)
            elif meanings[0] is not prepared:
                meanings.popleft()

        return on_answer

    def add_from_sql(self, name: bytes) -> None:
        """SQL's own PREPARE shares the names, and may run at any later time."""
        if len(self._named_in_sql) < _MAX_REMEMBERED:
            self._named_in_sql.add(name)

    def latest(self, name: bytes) -> Prepared | None:
        return meanings[-1] if (meanings := self._meanings.get(name)) else None

    def record_bind(self, name: bytes) -> None:
        latest = self.latest(name)
        is_shared = name in self._named_in_sql or len(self._named_in_sql) >= _MAX_REMEMBERED
        # If a Parse in the same batch fails, the Bind is skipped. A copy is bound as it is.
        is_known = latest and (
            latest.batch == self._pipeline.batch
            or (latest.is_accepted and not self._pipeline.is_unsure)
        )
        if latest and ((is_known and not is_shared) or latest.unguarded):
            latest.is_recorded = True
            if latest.sql:
                self._record(latest.sql)
        else:
            self.record_meanings(name)
            self._record(f"EXECUTE {_quoted(name)}")

    def record_meanings(self, name: bytes) -> None:
        self._record_prepares(name, self._meanings.get(name, []))

    def _record_prepares(self, name: bytes, meanings: Iterable[Prepared]) -> None:
        for each in meanings:
            if each.sql:
                self._record(f"PREPARE {_quoted(name)} AS {each.sql}")


def remember(recent: dict[bytes, T], key: bytes, value: T) -> tuple[bytes, T] | None:
    """Returns the oldest entry if it had to go."""
    recent.pop(key, None)
    recent[key] = value
    if len(recent) <= _MAX_REMEMBERED:
        return None
    oldest = next(iter(recent))
    return oldest, recent.pop(oldest)


def _quoted(name: bytes) -> str:
    return '"' + name.decode(errors="replace").replace('"', '""') + '"'
