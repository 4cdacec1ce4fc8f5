"""Keeping cursors `WITH HOLD` from writing. The server runs them in the commit, after the guard.

A client's own is rewritten to make all its rows and then check itself. Any other fails the
transaction. They are told apart by their whole text, since a function can reuse a name, and can
read any mark. A function that copies the whole text gets a cursor that checks itself too.
"""

import hashlib

from hutch.worker.gateway.postgres.prepared import remember

WROTE = "hutch_transaction_wrote"
"""It is in the server's error when a check finds a write."""

DECLARED = "hutch_function_declared_cursor"
"""It is in the server's error when a check finds a cursor that is not the client's."""

_MAX_PER_TRANSACTION = 100


def _fails_unless_null(mark: str, text: str) -> str:
    """NULL, or else an error, since the mark is no boolean."""
    return f"pg_catalog.textcat('{mark}', {text})::pg_catalog.bool"


HAS_WRITTEN = _fails_unless_null(WROTE, "pg_catalog.txid_current_if_assigned()::pg_catalog.text")

# Those of earlier transactions have run already. Behind a pooler, they may be another program's.
_PENDING = (
    "SELECT statement FROM pg_catalog.pg_cursor() "
    "WHERE is_holdable AND pg_catalog.timestamptz_ge(creation_time, pg_catalog.now())"
)
# The arguments are evaluated in order: the cursors before the rows are made, and those after.
_ADDS_CURSOR = (
    f"CASE WHEN pg_catalog.arraycontains(ARRAY({_PENDING}), "
    f"(SELECT CASE WHEN pg_catalog.int8eq(pg_catalog.count(*), -1) OR {HAS_WRITTEN} IS NULL "
    f"THEN ARRAY({_PENDING}) END FROM hutch_rows)) THEN NULL ELSE '' END"
)
BEFORE_QUERY = " WITH hutch_rows AS ("
AFTER_QUERY = (
    f") SELECT * FROM hutch_rows WHERE {_fails_unless_null(DECLARED, _ADDS_CURSOR)} IS NULL"
)


class HeldCursors:
    """The rewritten texts that one connection has sent to declare them."""

    def __init__(self) -> None:
        self._recent: list[str] = []
        self._prepared: dict[bytes, str] = {}

    def add(self, text: bytes, statement_name: bytes | None = None) -> None:
        digest = hashlib.sha256(text).hexdigest()
        if statement_name is not None:
            remember(self._prepared, statement_name, digest)
        self._use(digest)

    def bind(self, statement_name: bytes) -> None:
        if digest := self._prepared.get(statement_name):
            self._use(digest)

    def has_other(self, *, in_declaring_query: bool) -> str:
        """A condition that is NULL or fails. A query cannot contain its own digest."""
        found = _PENDING
        if in_declaring_query:
            found += " AND pg_catalog.textne(statement, pg_catalog.current_query())"
        if self._recent:
            found += (
                " AND pg_catalog.encode(pg_catalog.sha256("
                "pg_catalog.convert_to(statement, 'UTF8')), 'hex') "
                f"OPERATOR(pg_catalog.<>) ALL ('{{{','.join(self._recent)}}}'::pg_catalog.text[])"
            )
        return _fails_unless_null(DECLARED, f"CASE WHEN EXISTS ({found}) THEN '' END")

    def _use(self, digest: str) -> None:
        others = [each for each in self._recent if each != digest]
        self._recent = [*others, digest][-_MAX_PER_TRANSACTION:]
