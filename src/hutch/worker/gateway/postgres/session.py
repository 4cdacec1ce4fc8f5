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
from hutch.core.sql.policy import is_read_only, refusal
from hutch.core.sql.urls import parse_database_url
from hutch.core.text import one_line
from hutch.util.relay import relay_filtered
from hutch.worker.gateway.connection import Connection
from hutch.worker.gateway.postgres import login, protocol
from hutch.worker.gateway.postgres.protocol import Filter, Malformed, error, message, strings
from hutch.worker.gateway.upstream import Upstream
from hutch.worker.policy.environment_policy import EnvironmentPolicy

# The SQL lexer is correct only with these settings.
_PINNED = {"client_encoding": "UTF8", "standard_conforming_strings": "on"}
_MARKER = re.compile(rb"hutch_refused_[0-9]+")
_WITHOUT_SQL = b"EDCHSXdcf"
_MAX_REMEMBERED = 1000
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
        self._url = parse_database_url(policy.secrets.access.databases[name])
        self._prepared: dict[bytes, str] = {}
        self._reasons: dict[bytes, str] = {}
        self._numbers = itertools.count()

    def run(self) -> None:
        client = self._connection.inside
        code, rest = self._read_startup(client)
        if code == protocol.CANCEL_REQUEST:
            server = login.connect(self._connection, self._upstream, self._url)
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
        inspected = set(range(256)).difference(_WITHOUT_SQL)
        relay_filtered(
            client, server, Filter(inspected, self._from_client), Filter(b"ES", self._from_server)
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
        if is_read_only(self._rules):
            try:  # This also stops a function that writes.
                return self._log_in(settings | {"default_transaction_read_only": "on"})
            except ConnectionError as failure:
                if "default_transaction_read_only" not in str(failure):  # Poolers reject it.
                    raise
        return self._log_in(settings)

    def _log_in(self, settings: dict[str, str]) -> socket.socket:
        server = login.connect(self._connection, self._upstream, self._url)
        login.log_in(server, self._url, settings)
        return server

    def _from_client(self, kind: bytes, body: bytes) -> bytes:
        if kind == b"Q":
            sql, _ = _fields(body, 1)
            if marker := self._check(sql):
                return message(kind, marker + b"\0")
            self._record(sql.decode())
        elif kind == b"P":
            name, sql, types = _fields(body, 2)
            if marker := self._check(sql):
                return message(kind, b"\0".join((name, marker, types)))
            _remember(self._prepared, name[:64], sql.decode())
        elif kind == b"B":
            self._record(self._prepared.get(_fields(body, 2)[1][:64], "EXECUTE"))
        elif kind == b"F":
            return message(b"Q", self._refuse("", "a function call is not SQL") + b"\0")
        else:
            raise Malformed
        return message(kind, body)

    def _from_server(self, kind: bytes, body: bytes) -> bytes:
        if kind == b"S":
            name, value, _ = (each.decode(errors="replace") for each in _fields(body, 2))
            if _PINNED.get(name, value) != value and value != "UNICODE":
                self._activity.note(f"The database changed {name}, so Hutch hung up.")
                raise Malformed
        elif (found := _MARKER.search(body)) and (reason := self._reasons.pop(found[0], None)):
            return error("42501", f"Hutch refused the statement: {reason}")
        return message(kind, body)

    def _check(self, sql: bytes) -> bytes | None:
        """The marker to send in place of the statement, or None if it is allowed."""
        try:
            reason = refusal(sql.decode(), self._rules)
        except UnicodeDecodeError:
            reason = "it is not UTF-8"
        return self._refuse(sql.decode(errors="replace"), reason) if reason else None

    def _refuse(self, sql: str, reason: str) -> bytes:
        self._record(sql, reason)
        marker = b"hutch_refused_%d" % next(self._numbers)
        _remember(self._reasons, marker, reason)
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


def _remember(recent: dict[bytes, str], key: bytes, text: str) -> None:
    recent.pop(key, None)
    recent[key] = text[:_MAX_REMEMBERED_LENGTH]
    if len(recent) > _MAX_REMEMBERED:
        del recent[next(iter(recent))]
