"""One client's connection to a database.

A refused statement is replaced by a marker that is not valid SQL, and the server's syntax error
for that marker is replaced by the reason. The error thus arrives in order, even in a pipeline, and
aborts a transaction as any other error would.
"""

import itertools
import re
import socket

from hutch.core.records import Query
from hutch.core.sql import builtins
from hutch.core.sql.lexer import Statement
from hutch.core.sql.policy import check, is_read_only, needs_guard
from hutch.core.sql.urls import parse_database_url
from hutch.core.text import one_line
from hutch.errors import Refused
from hutch.util.relay import relay_filtered
from hutch.worker.gateway.connection import Connection
from hutch.worker.gateway.postgres import login, protocol
from hutch.worker.gateway.postgres.guard import Guard
from hutch.worker.gateway.postgres.held_cursors import DECLARED, WROTE
from hutch.worker.gateway.postgres.pipeline import ANSWERS, Pipeline
from hutch.worker.gateway.postgres.prepared import (
    NAME_LENGTH,
    Prepared,
    PreparedStatements,
    remember,
)
from hutch.worker.gateway.postgres.protocol import Filter, Malformed, error, message, strings
from hutch.worker.gateway.upstream import Upstream
from hutch.worker.policy.environment_policy import EnvironmentPolicy

# The SQL lexer is correct only with these settings.
_PINNED = {"client_encoding": "UTF8", "standard_conforming_strings": "on"}
_MARKER = re.compile(rb"hutch_refused_[0-9]+")
_STOP_REASONS = {
    WROTE: "a function wrote or took a transaction id, and this database is read-only",
    DECLARED: "a function declared a cursor WITH HOLD, which could write during the commit, "
    "or the transaction has more than 100 such cursors",
}
_WITHOUT_SQL = b"ECScf"
_UNINSPECTED = b"HXd"
_MAX_REMEMBERED_LENGTH = 8000


class Session:
    def __init__(
        self, connection: Connection, policy: EnvironmentPolicy, upstream: Upstream, name: str
    ) -> None:
        self._connection = connection
        self._upstream = upstream
        self._activity = policy.activity
        self._name = name
        self._rules = policy.config.databases[name]
        access = policy.secrets.access
        self._url = parse_database_url(access.databases[name], access.database_defaults)
        self._identity = access.database_identities.get(name)
        self._pipeline = Pipeline()
        self._guard = Guard(self._rules, self._pipeline)
        self._prepared = PreparedStatements(self._pipeline, self._record)
        self._reasons: dict[bytes, str] = {}
        self._numbers = itertools.count()

    def run(self) -> None:
        client = self._connection.inside
        code, rest = self._read_startup(client)
        if code == protocol.CANCEL_REQUEST:
            server = login.connect(self._connection, self._upstream, self._url, self._identity)
            server.sendall(message(b"", code.to_bytes(4) + rest))
            server.recv(1)  # The server closes the connection once it has cancelled.
            return
        if code >> 16 != protocol.VERSION >> 16:
            raise Malformed
        words = rest.decode(errors="replace").split("\0")
        parameters = dict(zip(words[::2], words[1::2], strict=False))
        if parameters.get("database") not in (self._url.database, self._name, "", None):
            reason = f"only the database {self._url.database} can be reached here"
            self._record(f"\\connect {parameters['database']}", reason)
            client.sendall(error("3D000", f"Hutch refused it: {reason}", "FATAL"))
            return
        try:
            server = self._open(parameters)
        except OSError as failure:
            text = f"Hutch could not log in to the database {self._name}: {failure}"
            self._activity.note(text)
            client.sendall(error("08006", text, "FATAL"))
            return
        extensions = [name for name in parameters if name.startswith("_pq_.")]
        if code != protocol.VERSION or extensions:
            offer = protocol.VERSION.to_bytes(4) + len(extensions).to_bytes(4)
            client.sendall(message(b"v", offer + strings(*extensions)))
        client.sendall(message(b"R", bytes(4)))
        inspected = set(range(256)).difference(_UNINSPECTED)
        relay_filtered(
            client,
            server,
            Filter(inspected, self._from_client, self._oversized),
            Filter(ANSWERS + b"S", self._from_server),
        )

    def _read_startup(self, client: socket.socket) -> tuple[int, bytes]:
        while True:
            body = protocol.read_body(client)
            code = int.from_bytes(body[:4])
            if code not in (protocol.SSL_REQUEST, protocol.GSSENC_REQUEST):
                return code, body[4:]
            client.sendall(b"N")  # This connection never leaves the machine.

    def _open(self, parameters: dict[str, str]) -> socket.socket:
        any_table = self._rules.tables is None
        settings = {
            k.lower(): v for k, v in parameters.items() if builtins.may_set(k, v, any_table)
        }
        settings |= _PINNED
        defaults = {} if any_table else {"search_path": "public"}
        if is_read_only(self._rules):
            defaults["default_transaction_read_only"] = "on"
        try:
            return self._log_in(defaults | settings)
        except ConnectionError as failure:
            if not any(name in str(failure) for name in defaults):
                raise
        return self._log_in(settings)  # A pooler refused them. The guard does their work.

    def _log_in(self, settings: dict[str, str]) -> socket.socket:
        return login.open_session(
            self._connection, self._upstream, self._url, self._identity, settings
        )

    def _from_client(self, kind: bytes, body: bytes) -> bytes:
        if kind == b"Q":
            sql, _ = _fields(body, 1)
            if isinstance(found := self._check(sql), str):
                return self._guard.query(found, [])
            self._follow_names(found)
            self._record(sql.decode())
            return self._guard.query(sql.decode(), found)
        if kind == b"P":
            name, sql, types = _fields(body, 2)
            return self._parse(name[:NAME_LENGTH], sql, types, self._check(sql, types))
        if kind == b"B":
            portal, name, parameters = _fields(body, 2)
            name = name[:NAME_LENGTH]
            self._prepared.record_bind(name)
            if (known := self._prepared.latest(name)) and known.unguarded:
                return self._guard.bind_unguarded(known.unguarded, portal, parameters)
            return self._guard.before_bind(portal, name) + message(kind, body)
        if kind == b"D":
            first = b""
            if body.startswith(b"S"):  # The server looks up its tables again to describe it.
                known = self._prepared.latest(name := body[1:-1][:NAME_LENGTH])
                first = b"" if known and known.unguarded else self._guard.before_describe(name)
            return first + self._pipeline.send(kind, body)
        if kind == b"F":
            reason = "large objects and other function calls without SQL are not supported"
            return self._guard.query(self._refuse("", reason), [])
        if kind not in _WITHOUT_SQL:
            raise Malformed
        return self._guard.send(kind, body)

    def _parse(self, name: bytes, sql: bytes, types: bytes, found: list[Statement] | str) -> bytes:
        batch = self._pipeline.batch
        if isinstance(found, str):
            on_answer = self._prepared.add(name, Prepared("", None, batch))
            return self._guard.parse(name, found, types, [], on_answer)
        self._follow_names(found)
        text = sql.decode()
        copy = self._guard.rewritten(text, found) + b"\0" + types
        is_control = not any(map(needs_guard, found)) and len(copy) < _MAX_REMEMBERED_LENGTH
        prepared = Prepared(text[:_MAX_REMEMBERED_LENGTH], copy if is_control else None, batch)
        return self._guard.parse(name, text, types, found, self._prepared.add(name, prepared))

    def _follow_names(self, statements: list[Statement]) -> None:
        """SQL's PREPARE and EXECUTE use the same names as Parse and Bind."""
        for each in statements:
            if (word := each.tokens[0].normalized) in ("prepare", "execute"):
                name = each.tokens[1].value.encode()[:NAME_LENGTH]
                if word == "prepare":
                    self._prepared.add_from_sql(name)
                else:
                    self._prepared.record_meanings(name)

    def _oversized(self, kind: bytes, head: bytes) -> tuple[bytes, bool]:
        if kind == b"B":  # Parameters need no check.
            portal, name, _ = _fields(head, 2)
            self._prepared.record_bind(name[:NAME_LENGTH])
            return self._guard.before_bind(portal, name[:NAME_LENGTH]), True
        reason = f"it is over {protocol.MAX_MESSAGE >> 20} MiB; send large values as parameters"
        if kind == b"Q":
            return self._guard.query(self._refuse(head.decode(errors="replace"), reason), []), False
        if kind == b"P":
            name, sql = _fields(head, 1)
            marker = self._refuse(sql.decode(errors="replace"), reason)
            return self._parse(name[:NAME_LENGTH], sql, bytes(2), marker), False
        raise Malformed

    def _from_server(self, kind: bytes, body: bytes) -> bytes:
        if kind == b"S":
            name, value, _ = (each.decode(errors="replace") for each in _fields(body, 2))
            if _PINNED.get(name, value) != value and value != "UNICODE":
                self._activity.note(f"The database changed {name}, so Hutch hung up.")
                raise Malformed
            if name == "is_superuser":  # Or pg_dump would ask for the logins of subscriptions.
                return message(kind, strings(name, "off"))
        answer = self._pipeline.receive(kind, body)
        if kind == b"E" and b"\0C22P02\0" in body:
            for mark, why in _STOP_REASONS.items():
                if mark.encode() in body:
                    self._record("COMMIT", why)
                    return error("25006", f"Hutch stopped the transaction: {why}")
        found = kind == b"E" and _MARKER.search(body)
        if found and (reason := self._reasons.pop(found[0], None)):
            return error("42501", f"Hutch refused the statement: {reason}")
        return answer

    def _check(self, sql: bytes, types: bytes = bytes(2)) -> list[Statement] | str:
        """Its statements, or the marker to send in their place."""
        try:
            found = check(sql.decode(), self._rules)
        except UnicodeDecodeError:
            return self._refuse(sql.decode(errors="replace"), "it is not UTF-8")
        except Refused as refusal:
            return self._refuse(sql.decode(), refusal.message)
        if any(types[:2]) and any(
            not needs_guard(each) or each.tokens[0].normalized == "savepoint" for each in found
        ):  # Reading one can run a domain's check, where no guard could follow it.
            return self._refuse(sql.decode(), "this statement takes no parameters")
        return found

    def _refuse(self, sql: str, reason: str) -> str:
        self._record(sql, reason)
        marker = f"hutch_refused_{next(self._numbers)}"
        remember(self._reasons, marker.encode(), reason[:_MAX_REMEMBERED_LENGTH])
        return marker

    def _record(self, sql: str, reason: str | None = None) -> None:
        self._activity.query(Query(self._name, sql, reason is None, reason))
        if reason:
            self._activity.note(
                f"The database {self._name} refused a statement: {one_line(reason, 200)}."
            )


def _fields(body: bytes, count: int) -> list[bytes]:
    """The first `count` strings of a message, and then the rest of it."""
    fields = body.split(b"\0", count)
    if len(fields) <= count:
        raise Malformed
    return fields
