"""A query that runs ahead of each statement, and whose answers the client does not see.

It makes the transaction read-only and pins its `search_path`. Settings of the session would not do:
a function can change them, and a pooler refuses them or lends the session to other programs.
"""

import re
from collections import deque
from typing import NamedTuple

from hutch.core.config import Database
from hutch.core.sql.builtins import SAFE_SEARCH_PATHS
from hutch.core.sql.policy import is_read_only
from hutch.worker.gateway.postgres.protocol import Malformed, message

ANSWERS = b"123CEGNTZ"
"""The kinds of the server's messages that `Guard.receive` needs."""

_NAME = b"hutch_guard\0"
_READ_ONLY = "pg_catalog.set_config('transaction_read_only', 'on', true) IS NULL"
_SEARCH_PATH = (
    "CASE WHEN pg_catalog.current_setting('search_path') IN ('\"\"', {}) THEN false "
    "ELSE pg_catalog.set_config('search_path', 'public', true) IS NULL END"
).format(", ".join(f"'{each}'" for each in SAFE_SEARCH_PATHS))
# The message that ends the answer to Parse, Bind, Close, Query and Sync.
_LAST_ANSWER = {b"P": b"1", b"B": b"2", b"C": b"3", b"Q": b"Z", b"S": b"Z"}
_COPY_END = (b"c", b"f")
_POSITION = re.compile(rb"(?<=\0P)[0-9]+(?=\0)")
_MAX_UNANSWERED = 1_000_000


class _Request(NamedTuple):
    kind: bytes
    is_own: bool = False
    starts: tuple[int, ...] = ()
    """Where the guard was put into the text of a query."""


class Guard:
    """It follows the requests and their answers, to tell its own from the client's."""

    def __init__(self, rules: Database) -> None:
        conditions = [_READ_ONLY] if is_read_only(rules) else []
        conditions += [] if rules.tables is None else [_SEARCH_PATH]
        self._is_needed = bool(conditions)
        # Each condition is false, so all are evaluated and no row is returned.
        self._sql = f"SELECT 1 AS hutch_guard WHERE {' OR '.join(conditions)};"
        self._unanswered: deque[_Request] = deque()
        self._is_in_force = False
        self._is_answering = False
        self._is_copying = False

    def query(self, sql: str, starts: list[int]) -> bytes:
        """A simple query, with the guard before the statements that begin at `starts`."""
        starts = starts if self._is_needed else []
        pieces = (sql[a:b] for a, b in zip([0, *starts], [*starts, None], strict=True))
        self.expect(b"Q", starts=tuple(starts))
        return message(b"Q", self._sql.join(pieces).encode() + b"\0")

    def precede(self) -> bytes:
        """What to send before a Parse, Describe or Bind. It leaves the unnamed statement alone."""
        if self._is_in_force or not self._is_needed:
            return b""
        messages = self._own(
            (b"C", b"S" + _NAME),  # An error may have left it behind.
            (b"P", _NAME + self._sql.encode() + bytes(3)),
            (b"B", _NAME + _NAME + bytes(6)),
            (b"E", _NAME + bytes(4)),
            (b"C", b"P" + _NAME),
            (b"C", b"S" + _NAME),
        )
        self._is_in_force = True
        return messages

    def bind_unguarded(self, statement: bytes, portal: bytes, name: bytes, rest: bytes) -> bytes:
        """Bind a new copy of `statement`, since `name` may mean something else to the server."""
        if not self._is_needed:
            return self.send(b"B", b"\0".join((portal, name, rest)))
        return (
            self._own((b"C", b"S" + _NAME), (b"P", _NAME + statement))
            + self.send(b"B", portal + b"\0" + _NAME + rest)
            + self._own((b"C", b"S" + _NAME))
        )

    def send(self, kind: bytes, body: bytes) -> bytes:
        self.expect(kind)
        return message(kind, body)

    def expect(self, kind: bytes, *, is_own: bool = False, starts: tuple[int, ...] = ()) -> None:
        """Note a message on its way to the server."""
        if kind not in (b"P", b"B"):  # The transaction may end here.
            self._is_in_force = False
        if not self._is_needed or kind == b"E" or (kind == b"S" and self._is_copying):
            return
        self._is_copying = False
        if len(self._unanswered) >= _MAX_UNANSWERED:
            raise Malformed("too many messages wait for an answer")
        self._unanswered.append(_Request(kind, is_own, starts))

    def receive(self, kind: bytes, body: bytes) -> bytes:
        """What the client gets of a message from the server."""
        is_hidden = False
        if kind in b"123Z":
            is_hidden = self._answered(kind).is_own
            self._is_answering = is_hidden and kind == b"2"
        elif kind == b"T":
            is_hidden = self._is_answering = self._is_needed and body.startswith(b"\0\1" + _NAME)
        elif kind == b"C":
            is_hidden, self._is_answering = self._is_answering, False
        elif kind == b"G":
            self._start_copy()
        elif kind in b"EN":
            self._is_copying &= kind != b"E"
            body = _POSITION.sub(self._original_position, body)
        return b"" if is_hidden else message(kind, body)

    def _own(self, *messages: tuple[bytes, bytes]) -> bytes:
        for kind, _ in messages:
            self.expect(kind, is_own=True)
        return b"".join(message(kind, body) for kind, body in messages)

    def _answered(self, answer: bytes) -> _Request:
        """After an error, the server skips requests until the next Sync."""
        while self._unanswered:
            if _LAST_ANSWER.get((request := self._unanswered.popleft()).kind) == answer:
                return request
        return _Request(b"")

    def _start_copy(self) -> None:
        """The server ignores each Sync until the client ends the copy."""
        kept = []
        while self._unanswered and self._unanswered[0].kind not in _COPY_END:
            if (request := self._unanswered.popleft()).kind != b"S":
                kept.append(request)
        if self._unanswered:
            self._unanswered.popleft()
        else:
            self._is_copying = True
        self._unanswered.extendleft(reversed(kept))

    def _original_position(self, found: re.Match[bytes]) -> bytes:
        position = int(found[0])
        running = next((each for each in self._unanswered if each.kind not in _COPY_END), None)
        for start in running.starts if running else ():
            if position > start + len(self._sql):
                position -= len(self._sql)
        return b"%d" % position
