"""One client's connection to a database.

A refused statement is replaced by a marker that is not valid SQL, and the server's syntax error
for that marker is replaced by the reason. The error thus arrives in order, even in a pipeline, and
aborts a transaction as any other error would.
"""

import itertools
import re
import socket
from typing import NamedTuple, TypeVar

from hutch.core.records import Query
from hutch.core.sql import builtins
from hutch.core.sql.policy import check, is_read_only
from hutch.core.sql.urls import parse_database_url
from hutch.core.text import one_line
from hutch.errors import Refused
from hutch.util.relay import relay_filtered
from hutch.worker.gateway.connection import Connection
from hutch.worker.gateway.postgres import login, protocol
from hutch.worker.gateway.postgres.guard import ANSWERS, Guard
from hutch.worker.gateway.postgres.protocol import Filter, Malformed, error, message, strings
from hutch.worker.gateway.upstream import Upstream
from hutch.worker.policy.environment_policy import EnvironmentPolicy

# The SQL lexer is correct only with these settings.
_PINNED = {"client_encoding": "UTF8", "standard_conforming_strings": "on"}
_MARKER = re.compile(rb"hutch_refused_[0-9]+")
_WITHOUT_SQL = b"ECScf"
_UNINSPECTED = b"HXd"
_NAME_LENGTH = 63
_MAX_REMEMBERED = 1000
_MAX_REMEMBERED_LENGTH = 8000

T = TypeVar("T")


class _Prepared(NamedTuple):
    sql: str
    unguarded: bytes | None
    """Its text and types as the client sent them, if it is one that runs without the guard."""


_UNKNOWN = _Prepared("EXECUTE", None)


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
        self._guard = Guard(self._rules)
        self._prepared: dict[bytes, _Prepared] = {}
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
        server = login.connect(self._connection, self._upstream, self._url, self._identity)
        login.log_in(server, self._url, settings)
        return server

    def _from_client(self, kind: bytes, body: bytes) -> bytes:
        if kind == b"Q":
            sql, _ = _fields(body, 1)
            if isinstance(starts := self._check(sql), bytes):
                return self._guard.send(kind, starts + b"\0")
            self._record(sql.decode())
            return self._guard.query(sql.decode(), starts)
        if kind == b"P":
            name, sql, types = _fields(body, 2)
            if isinstance(starts := self._check(sql), bytes):
                if not name:  # Or its Bind would be recorded as the statement before it.
                    _remember(self._prepared, name, _Prepared("", None))
                return self._guard.send(kind, b"\0".join((name, starts, types)))
            is_control = not starts and len(body) < _MAX_REMEMBERED_LENGTH
            unguarded = body[len(name) + 1 :] if is_control else None
            prepared = _Prepared(sql.decode()[:_MAX_REMEMBERED_LENGTH], unguarded)
            _remember(self._prepared, name[:_NAME_LENGTH], prepared)
            return (self._guard.precede() if starts else b"") + self._guard.send(kind, body)
        if kind == b"B":
            portal, name, parameters = _fields(body, 2)
            if unguarded := self._record_bind(name).unguarded:
                return self._guard.bind_unguarded(unguarded, portal, name, parameters)
            return self._guard.precede() + self._guard.send(kind, body)
        if kind == b"D":  # The server looks up the tables of a statement again to describe it.
            known = self._prepared.get(body[1:-1][:_NAME_LENGTH], _UNKNOWN)
            is_guarded = body.startswith(b"S") and not known.unguarded
            return (self._guard.precede() if is_guarded else b"") + message(kind, body)
        if kind == b"F":
            reason = "large objects and other function calls without SQL are not supported"
            return self._guard.send(b"Q", self._refuse("", reason) + b"\0")
        if kind not in _WITHOUT_SQL:
            raise Malformed
        return self._guard.send(kind, body)

    def _oversized(self, kind: bytes, head: bytes) -> tuple[bytes, bool]:
        if kind == b"B":  # Parameters need no check.
            self._record_bind(_fields(head, 2)[1])
            first = self._guard.precede()
            self._guard.expect(kind)
            return first, True
        reason = f"it is over {protocol.MAX_MESSAGE >> 20} MiB; send large values as parameters"
        if kind == b"Q":
            marker = self._refuse(head.decode(errors="replace"), reason)
            return self._guard.send(kind, marker + b"\0"), False
        if kind == b"P":
            name, sql = _fields(head, 1)
            marker = self._refuse(sql.decode(errors="replace"), reason)
            return self._guard.send(kind, b"\0".join((name, marker, bytes(2)))), False
        raise Malformed

    def _from_server(self, kind: bytes, body: bytes) -> bytes:
        if kind == b"S":
            name, value, _ = (each.decode(errors="replace") for each in _fields(body, 2))
            if _PINNED.get(name, value) != value and value != "UNICODE":
                self._activity.note(f"The database changed {name}, so Hutch hung up.")
                raise Malformed
            if name == "is_superuser":  # Or pg_dump would ask for the logins of subscriptions.
                return message(kind, strings(name, "off"))
        answer = self._guard.receive(kind, body)
        found = kind == b"E" and _MARKER.search(body)
        if found and (reason := self._reasons.pop(found[0], None)):
            return error("42501", f"Hutch refused the statement: {reason}")
        return answer

    def _check(self, sql: bytes) -> list[int] | bytes:
        """Where the statements start that need the guard, or the marker to send in their place."""
        try:
            return check(sql.decode(), self._rules)
        except UnicodeDecodeError:
            return self._refuse(sql.decode(errors="replace"), "it is not UTF-8")
        except Refused as refusal:
            return self._refuse(sql.decode(), refusal.message)

    def _record_bind(self, name: bytes) -> _Prepared:
        prepared = self._prepared.get(name[:_NAME_LENGTH], _UNKNOWN)
        if prepared.sql:
            self._record(prepared.sql)
        return prepared

    def _refuse(self, sql: str, reason: str) -> bytes:
        self._record(sql, reason)
        marker = b"hutch_refused_%d" % next(self._numbers)
        _remember(self._reasons, marker, reason[:_MAX_REMEMBERED_LENGTH])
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


def _remember(recent: dict[bytes, T], key: bytes, value: T) -> None:
    recent.pop(key, None)
    recent[key] = value
    if len(recent) > _MAX_REMEMBERED:
        del recent[next(iter(recent))]
