"""One client's connection to a database.

A statement that is refused is replaced by a word that is not SQL, and the server's complaint about
that word by our reason. So the error comes in order, also in a pipeline, and does to a transaction
what any error does.
"""

import itertools
import re
import socket

from hutch.core.records import Query
from hutch.core.sql import builtins, policy
from hutch.core.sql.urls import parse_database_url
from hutch.core.text import one_line
from hutch.util.relay import relay_filtered
from hutch.worker.gateway.connection import Passage
from hutch.worker.gateway.postgres import login, protocol
from hutch.worker.gateway.postgres.protocol import Filter, Malformed, error, message, strings

# The judge reads text only in this way.
_PINNED = {"client_encoding": "UTF8", "standard_conforming_strings": "on"}
_STAND_IN = re.compile(rb"hutch_refused_[0-9]+")
_WITHOUT_SQL = b"EDCHSXdcf"
_REMEMBERED = 1000
_LONGEST_REMEMBERED = 8000


class Session:
    def __init__(self, passage: Passage, name: str) -> None:
        self._passage = passage
        self._guard = passage.guard
        self._name = name
        self._rules = self._guard.config.databases[name]
        self._url = parse_database_url(self._guard.vault.access.databases[name])
        self._prepared: dict[bytes, str] = {}
        self._reasons: dict[bytes, str] = {}
        self._numbers = itertools.count()

    def run(self) -> None:
        client = self._passage.inside
        code, rest = self._greeting(client)
        if code == protocol.CANCEL:
            server = login.connect(self._passage, self._url)
            server.sendall(message(b"", code.to_bytes(4) + rest))
            server.recv(1)  # It hangs up when it has acted.
            return
        if code >> 16 != protocol.VERSION >> 16:
            raise Malformed
        words = rest.decode(errors="replace").split("\0")
        asked = dict(zip(words[::2], words[1::2], strict=False))
        if asked.get("database") not in (self._url.database, self._name, "", None):
            reason = f"only the database {self._url.database} can be reached here"
            self._record(f"\\connect {asked['database']}", reason)
            client.sendall(error("3D000", f"Hutch refused it: {reason}", "FATAL"))
            return
        try:
            server = self._open(asked)
        except OSError as failure:
            text = f"Hutch could not log in to the database {self._name}: {failure}"
            self._guard.recorder.note(text)
            client.sendall(error("08006", text, "FATAL"))
            return
        extensions = [name for name in asked if name.startswith("_pq_.")]
        if code != protocol.VERSION or extensions:
            offer = protocol.VERSION.to_bytes(4) + len(extensions).to_bytes(4)
            client.sendall(message(b"v", offer + strings(*extensions)))
        client.sendall(message(b"R", bytes(4)))
        read = set(range(256)).difference(_WITHOUT_SQL)
        relay_filtered(
            client, server, Filter(read, self._from_client), Filter(b"ES", self._from_server)
        )

    def _greeting(self, client: socket.socket) -> tuple[int, bytes]:
        while True:
            body = protocol.read_body(client)
            code = int.from_bytes(body[:4])
            if code not in (protocol.WANTS_TLS, protocol.WANTS_GSS):
                return code, body[4:]
            client.sendall(b"N")  # This leg never leaves the machine.

    def _open(self, asked: dict[str, str]) -> socket.socket:
        any_table = self._rules.tables is None
        settings = {k.lower(): v for k, v in asked.items() if builtins.may_set(k, v, any_table)}
        settings |= _PINNED
        if policy.is_read_only(self._rules):
            try:  # This also stops a function that writes.
                return self._log_in(settings | {"default_transaction_read_only": "on"})
            except ConnectionError as failure:
                if "default_transaction_read_only" not in str(failure):  # A pooler's answer.
                    raise
        return self._log_in(settings)

    def _log_in(self, settings: dict[str, str]) -> socket.socket:
        server = login.connect(self._passage, self._url)
        login.log_in(server, self._url, settings)
        return server

    def _from_client(self, kind: bytes, body: bytes) -> bytes:
        if kind == b"Q":
            sql, _ = _fields(body, 1)
            if stand_in := self._judge(sql):
                return message(kind, stand_in + b"\0")
            self._record(sql.decode())
        elif kind == b"P":
            name, sql, types = _fields(body, 2)
            if stand_in := self._judge(sql):
                return message(kind, b"\0".join((name, stand_in, types)))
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
                self._guard.recorder.note(f"The database changed {name}, so Hutch hung up.")
                raise Malformed
        elif (found := _STAND_IN.search(body)) and (reason := self._reasons.pop(found[0], None)):
            return error("42501", f"Hutch refused the statement: {reason}")
        return message(kind, body)

    def _judge(self, sql: bytes) -> bytes | None:
        """What to send in its place, if it is refused."""
        try:
            reason = policy.refusal(sql.decode(), self._rules)
        except UnicodeDecodeError:
            reason = "it is not UTF-8"
        return self._refuse(sql.decode(errors="replace"), reason) if reason else None

    def _refuse(self, sql: str, reason: str) -> bytes:
        self._record(sql, reason)
        stand_in = b"hutch_refused_%d" % next(self._numbers)
        _remember(self._reasons, stand_in, reason)
        return stand_in

    def _record(self, sql: str, reason: str | None = None) -> None:
        recorder = self._guard.recorder
        recorder.query(Query(self._name, sql, reason is None, reason))
        if reason:
            recorder.note(
                f"The database {self._name} refused a statement: {one_line(reason, 200)}."
            )


def _fields(body: bytes, count: int) -> list[bytes]:
    """So many strings, and the rest."""
    fields = body.split(b"\0", count)
    if len(fields) <= count:
        raise Malformed
    return fields


def _remember(recent: dict[bytes, str], key: bytes, text: str) -> None:
    recent.pop(key, None)
    recent[key] = text[:_LONGEST_REMEMBERED]
    if len(recent) > _REMEMBERED:
        del recent[next(iter(recent))]
