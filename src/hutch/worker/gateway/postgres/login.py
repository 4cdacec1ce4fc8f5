"""Connecting to the real server and logging in, as libpq would."""

import hashlib
import re
import socket
import ssl
from dataclasses import replace

from hutch.core.network.addresses import canonical_host
from hutch.core.sql.urls import DatabaseUrl
from hutch.util.http_connect import CONNECT_SECONDS
from hutch.worker.gateway.connection import Connection
from hutch.worker.gateway.postgres import protocol
from hutch.worker.gateway.postgres.protocol import message, read_body, read_exactly, strings
from hutch.worker.gateway.upstream import Upstream, connect_to_any
from hutch.worker.system.linux import memory_file

_OK, _CLEARTEXT, _MD5, _SASL, _SASL_CONTINUE, _SASL_FINAL = 0, 3, 5, 10, 11, 12
_SCRAM, _SCRAM_PLUS = "SCRAM-SHA-256", "SCRAM-SHA-256-PLUS"
_MIN_ITERATIONS = 4096
_TLS_OPTIONAL = ("allow", "prefer")


class _NotAdmitted(ConnectionError):
    """The server's rules have no place for such a connection, whatever the password."""


def open_session(
    connection: Connection,
    upstream: Upstream,
    url: DatabaseUrl,
    identity: bytes | None,
    settings: dict[str, str],
) -> socket.socket:
    """Connect and log in. A wrong password is never tried again without TLS."""
    server = connect(connection, upstream, url, identity)
    try:
        _log_in(server, url, settings)
    except _NotAdmitted as first:
        if url.ssl_mode not in _TLS_OPTIONAL or not isinstance(server, ssl.SSLSocket):
            raise
        connection.release(server)
        try:
            plain = replace(url, ssl_mode="disable")
            return open_session(connection, upstream, plain, None, settings)
        except OSError as second:
            raise ConnectionError(f"{first}; and without TLS: {second}") from None
    return server


def connect(
    connection: Connection, upstream: Upstream, url: DatabaseUrl, identity: bytes | None
) -> socket.socket:
    """`identity` is a client certificate and its key, as PEM."""
    addresses = upstream.addresses(canonical_host(url.host) or url.host)
    server = connection.own(connect_to_any(addresses, url.port))
    server.settimeout(CONNECT_SECONDS)
    if url.ssl_mode == "disable":
        return server
    server.sendall(message(b"", protocol.SSL_REQUEST.to_bytes(4)))
    if read_exactly(server, 1) == b"S":
        context = _tls_context(upstream, url, identity)
        try:
            return connection.own(context.wrap_socket(server, server_hostname=url.host))
        except ssl.SSLError:
            if url.ssl_mode not in _TLS_OPTIONAL:
                raise
        return connect(connection, upstream, replace(url, ssl_mode="disable"), None)
    if url.ssl_mode not in _TLS_OPTIONAL:
        raise ConnectionError("the server offers no TLS")
    return server


def _log_in(server: socket.socket, url: DatabaseUrl, settings: dict[str, str]) -> None:
    settings = settings | {"user": url.user, "database": url.database}
    if url.options:
        settings["options"] = url.options
    pairs = (each for pair in settings.items() for each in pair)
    server.sendall(message(b"", protocol.VERSION.to_bytes(4) + strings(*pairs, "")))
    code, data = _read_auth_request(server)
    usable = [_SCRAM_PLUS, _SCRAM] if _can_bind(server, url) else [_SCRAM]
    offered = [each for each in usable if code == _SASL and each.encode() in data.split(b"\0")]
    if url.channel_binding == "require" and _SCRAM_PLUS not in offered:
        raise ConnectionError(
            "the URL has channel_binding=require, but the server offers no SCRAM login over TLS"
        )
    if offered:
        _scram_exchange(server, url, offered[0])
    elif code == _MD5:
        inner = _md5((url.password + url.user).encode())
        server.sendall(message(b"p", strings("md5" + _md5(inner.encode() + data))))
    elif code == _CLEARTEXT:
        server.sendall(message(b"p", strings(url.password)))
    elif code != _OK:
        raise ConnectionError("the server wants a kind of login other than a password")
    if code != _OK:
        _expect(server, _OK)


def _can_bind(server: socket.socket, url: DatabaseUrl) -> bool:
    return isinstance(server, ssl.SSLSocket) and url.channel_binding != "disable"


def _scram_exchange(server: socket.socket, url: DatabaseUrl, mechanism: str) -> None:
    # Imported on first use: it is slow to import.
    from scramp import ScramClient, ScramException

    try:
        binding = ("tls-server-end-point", server) if _can_bind(server, url) else None
        # The server ignores the user's name here.
        client = ScramClient([mechanism], "user", url.password, channel_binding=binding)
        first = client.get_client_first().encode()
        server.sendall(message(b"p", strings(mechanism) + len(first).to_bytes(4) + first))
        challenge = _expect(server, _SASL_CONTINUE)
        if (count := re.search(r",i=([0-9]+)", challenge)) and int(count[1]) < _MIN_ITERATIONS:
            raise ConnectionError(
                f"the role's password is stored with scram_iterations = {count[1]}; "
                f"set the password again with {_MIN_ITERATIONS} or more"
            )
        client.set_server_first(challenge)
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
        failure = _NotAdmitted if b"\0C28000\0" in body else ConnectionError
        raise failure(next(messages, b"the login failed").decode(errors="replace"))
    if kind != b"R":
        raise protocol.Malformed("the server does not speak PostgreSQL's protocol")
    return int.from_bytes(body[:4]), body[4:]


def _tls_context(upstream: Upstream, url: DatabaseUrl, identity: bytes | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = url.ssl_mode == "verify-full"
    if url.ssl_mode.startswith("verify") or url.root_certificate:
        context.load_verify_locations(cadata=upstream.database_authorities(url).decode())
    else:
        context.verify_mode = ssl.CERT_NONE
    if url.needs_tls_1_3:
        context.minimum_version = ssl.TLSVersion.TLSv1_3
    if identity:
        with open(memory_file("key"), "wb") as file:  # `ssl` reads keys only from files.
            file.write(identity)
            file.flush()
            try:
                context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", None, url.key_password)
            except ssl.SSLError:
                raise ConnectionError(
                    "sslcert and sslkey are not a pair in PEM format, or sslpassword is wrong"
                ) from None
    return context


def _md5(data: bytes) -> str:
    return hashlib.md5(data, usedforsecurity=False).hexdigest()
