"""Connecting to the real server and logging in, as libpq would."""

import hashlib
import socket
import ssl

from hutch.core.network.addresses import canonical_host
from hutch.core.sql.urls import DatabaseUrl
from hutch.util.http_connect import CONNECT_SECONDS
from hutch.worker.gateway.connection import Connection
from hutch.worker.gateway.postgres import protocol
from hutch.worker.gateway.postgres.protocol import message, read_body, read_exactly, strings
from hutch.worker.gateway.upstream import Upstream, connect_to_any

_OK, _CLEARTEXT, _MD5, _SASL, _SASL_CONTINUE, _SASL_FINAL = 0, 3, 5, 10, 11, 12
_SCRAM = "SCRAM-SHA-256"


def connect(connection: Connection, upstream: Upstream, url: DatabaseUrl) -> socket.socket:
    addresses = upstream.addresses(canonical_host(url.host) or url.host)
    server = connection.own(connect_to_any(addresses, url.port))
    server.settimeout(CONNECT_SECONDS)
    if url.ssl_mode == "disable":
        return server
    server.sendall(message(b"", protocol.SSL_REQUEST.to_bytes(4)))
    if read_exactly(server, 1) == b"S":
        return connection.own(
            _tls_context(upstream, url).wrap_socket(server, server_hostname=url.host)
        )
    if url.ssl_mode not in ("allow", "prefer"):
        raise ConnectionError("the server offers no TLS")
    return server


def log_in(server: socket.socket, url: DatabaseUrl, settings: dict[str, str]) -> None:
    settings = settings | {"user": url.user, "database": url.database}
    if url.options:
        settings["options"] = url.options
    pairs = (each for pair in settings.items() for each in pair)
    server.sendall(message(b"", protocol.VERSION.to_bytes(4) + strings(*pairs, "")))
    code, data = _read_auth_request(server)
    if code == _SASL and _SCRAM.encode() in data.split(b"\0"):
        _scram_exchange(server, url)
    elif code == _MD5:
        inner = _md5((url.password + url.user).encode())
        server.sendall(message(b"p", strings("md5" + _md5(inner.encode() + data))))
    elif code == _CLEARTEXT:
        server.sendall(message(b"p", strings(url.password)))
    elif code != _OK:
        raise ConnectionError("the server wants a kind of login other than a password")
    if code != _OK:
        _expect(server, _OK)


def _scram_exchange(server: socket.socket, url: DatabaseUrl) -> None:
    # Imported on first use: it is slow to import.
    from scramp import ScramClient, ScramException

    try:
        client = ScramClient([_SCRAM], "user", url.password)  # The server ignores this name.
        first = client.get_client_first().encode()
        server.sendall(message(b"p", strings(_SCRAM) + len(first).to_bytes(4) + first))
        client.set_server_first(_expect(server, _SASL_CONTINUE))
        server.sendall(message(b"p", client.get_client_final().encode()))
        client.set_server_final(_expect(server, _SASL_FINAL))
    except (ScramException, ValueError):
        raise ConnectionError("the SCRAM exchange failed") from None


def _expect(server: socket.socket, wanted: int) -> str:
    code, data = _read_auth_request(server)
    if code != wanted:
        raise protocol.Malformed("the server left out a step of the login")
    return data.decode(errors="replace")


def _read_auth_request(server: socket.socket) -> tuple[int, bytes]:
    kind, body = read_exactly(server, 1), read_body(server)
    if kind == b"E":
        messages = (field[1:] for field in body.split(b"\0") if field.startswith(b"M"))
        raise ConnectionError(next(messages, b"the login failed").decode(errors="replace"))
    if kind != b"R":
        raise protocol.Malformed("the server does not speak PostgreSQL's protocol")
    return int.from_bytes(body[:4]), body[4:]


def _tls_context(upstream: Upstream, url: DatabaseUrl) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = url.ssl_mode == "verify-full"
    if url.ssl_mode.startswith("verify") or (url.ssl_mode == "require" and url.root_certificate):
        context.load_verify_locations(cadata=upstream.database_authorities(url).decode())
    else:
        context.verify_mode = ssl.CERT_NONE
    return context


def _md5(data: bytes) -> str:
    return hashlib.md5(data, usedforsecurity=False).hexdigest()
