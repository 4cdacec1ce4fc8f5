"""A query that runs around each statement, and whose answers the client does not see.

It makes the transaction read-only and pins its `search_path`. Settings of the session would not do:
a function can change them, and a pooler refuses them or lends the session to other programs.

A function can also make its own transaction writable. So the query fails in a read-only database if
the transaction has an id, which it gets at its first write, and it runs again before anything that
could commit. Rolling every transaction back would instead lose the client's settings and cursors.
"""

from collections.abc import Callable

from hutch.core.config import Database
from hutch.core.sql.builtins import SAFE_SEARCH_PATHS
from hutch.core.sql.lexer import Statement
from hutch.core.sql.policy import (
    held_query_start,
    is_read_only,
    needs_guard,
    unqualified_name_start,
)
from hutch.worker.gateway.postgres import held_cursors
from hutch.worker.gateway.postgres.pipeline import OWN_NAME, Insertion, Pipeline
from hutch.worker.gateway.postgres.protocol import message

_READ_ONLY = "pg_catalog.set_config('transaction_read_only', 'on', true) IS NULL"
_SEARCH_PATH = (
    "CASE WHEN pg_catalog.current_setting('search_path') IN ('\"\"', {}) THEN false "
    "ELSE pg_catalog.set_config('search_path', 'public', true) IS NULL END"
).format(", ".join(f"'{each}'" for each in SAFE_SEARCH_PATHS))


class Guard:
    """Each method returns what to send to the server for a message of the client's."""

    def __init__(self, rules: Database, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._is_read_only = is_read_only(rules)
        conditions = [_READ_ONLY, held_cursors.HAS_WRITTEN] if self._is_read_only else []
        conditions += [] if rules.tables is None else [_SEARCH_PATH]
        self._has_tables = rules.tables is not None
        self._is_needed = bool(conditions)
        self._conditions = conditions
        self._held = held_cursors.HeldCursors()
        self._statement: bytes | None = None
        """The prepared statement that the last guard covers, until it is executed."""
        self._portal: bytes | None = None
        """The portal that was just bound."""
        self._may_have_written = False

    def query(self, sql: str, statements: list[Statement]) -> bytes:
        insertions: list[Insertion] = []
        is_unchecked = False
        declares = self._declares_held(statements)
        guard = self._sql(in_declaring_query=declares)
        for each in statements if self._is_needed else ():
            if (is_guarded := needs_guard(each)) or is_unchecked:
                insertions.append(Insertion(each.start, guard))
            insertions += self._within([each])
            is_unchecked = is_guarded and self._is_read_only
        if is_unchecked:
            insertions.append(Insertion(len(sql), f"\n;{guard}"))
        first = self._check() + self._pipeline.before_query()
        self._pipeline.expect(b"Q", insertions=insertions)
        text = _inserted(sql, insertions)
        if declares:
            self._held.add(text)
        return first + message(b"Q", text + b"\0")

    def parse(
        self,
        name: bytes,
        sql: str,
        types: bytes,
        statements: list[Statement],
        on_answer: Callable[[bool], None] | None = None,
    ) -> bytes:
        first = self._precede(name) if any(map(needs_guard, statements)) else self._check()
        insertions = self._within(statements)
        self._pipeline.expect(b"P", insertions=insertions, on_answer=on_answer)
        text = _inserted(sql, insertions)
        if self._declares_held(statements):
            self._held.add(text, name)
        return first + message(b"P", b"\0".join((name, text, types)))

    def rewritten(self, sql: str, statements: list[Statement]) -> bytes:
        """The text that `parse` sends."""
        return _inserted(sql, self._within(statements))

    def before_describe(self, name: bytes) -> bytes:
        return b"" if name == self._statement else self._precede(name)

    def before_bind(self, portal: bytes, name: bytes) -> bytes:
        first = self.before_describe(name)
        self._held.bind(name)
        self._portal = portal
        self._pipeline.expect(b"B")
        return first

    def bind_unguarded(self, statement: bytes, portal: bytes, rest: bytes) -> bytes:
        """Bind a new copy of `statement`, since its name may mean something else to the server."""
        first = self._check()
        self._portal = portal
        return (
            first
            + self._pipeline.own((b"C", b"S" + OWN_NAME), (b"P", OWN_NAME + statement))
            + self._pipeline.send(b"B", portal + b"\0" + OWN_NAME + rest)
            + self._pipeline.own((b"C", b"S" + OWN_NAME))
        )

    def send(self, kind: bytes, body: bytes) -> bytes:
        """For Execute, Sync, Close and the end of a copy."""
        first = b""
        if kind == b"E" and body.partition(b"\0")[0] != self._portal:
            first = self._check()  # It may be a COMMIT.
            self._may_have_written = self._is_read_only
        elif kind == b"S":
            first = self._check()
        self._statement = self._portal = None
        return first + self._pipeline.send(kind, body)

    def _sql(self, *, in_declaring_query: bool = False) -> str:
        """No condition is true, so all are evaluated and no row is returned."""
        conditions = list(self._conditions)
        if self._is_read_only:
            conditions.append(self._held.has_other(in_declaring_query=in_declaring_query))
        return f"SELECT 1 AS hutch_guard WHERE {' OR '.join(conditions)};"

    def _declares_held(self, statements: list[Statement]) -> bool:
        return self._is_read_only and any(map(held_query_start, statements))

    def _within(self, statements: list[Statement]) -> list[Insertion]:
        found = list[Insertion]()
        for each in statements:
            if self._is_read_only and (at := held_query_start(each)):
                found.append(Insertion(at, held_cursors.BEFORE_QUERY))
                found.append(Insertion(each.ends[-1], held_cursors.AFTER_QUERY))
            elif self._has_tables and (at := unqualified_name_start(each)):
                # It cannot share a transaction with the query that sets `search_path`.
                found.append(Insertion(at, " public."))
        return found

    def _precede(self, name: bytes) -> bytes:
        """Parsing, describing and binding can all run functions."""
        self._statement, self._portal = name, None
        self._may_have_written = self._is_read_only
        return self._run() if self._is_needed else b""

    def _check(self) -> bytes:
        is_due, self._may_have_written = self._may_have_written, False
        self._statement = self._portal = None
        return self._run() if is_due else b""

    def _run(self) -> bytes:
        """It leaves the unnamed statement and portal alone."""
        return self._pipeline.own(
            (b"C", b"S" + OWN_NAME),  # An error may have left them behind.
            (b"C", b"P" + OWN_NAME),
            (b"P", OWN_NAME + self._sql().encode() + bytes(3)),
            (b"B", OWN_NAME + OWN_NAME + bytes(6)),
            (b"E", OWN_NAME + bytes(4)),
            (b"C", b"P" + OWN_NAME),
            (b"C", b"S" + OWN_NAME),
        )


def _inserted(sql: str, insertions: list[Insertion]) -> bytes:
    pieces, start = list[str](), 0
    for at, text in insertions:
        pieces += sql[start:at], text
        start = at
    return "".join([*pieces, sql[start:]]).encode()
