"""The proxy for connections whose HTTP requests must be checked, metered or given secrets."""

import socket
from collections.abc import Iterable
from contextlib import suppress

import h11

from hutch.core.metering.events import MAX_BODY_BYTES
from hutch.core.network.addresses import endpoint
from hutch.core.network.placeholders import substitute
from hutch.core.network.requests import claimed_host, interpretations, origin_form
from hutch.core.network.rules import HttpRequest
from hutch.errors import Refused
from hutch.util.relay import BUFFER_SIZE, readable, relay
from hutch.worker.gateway.echoes import MIN_ECHOED_BYTES, without_echoes
from hutch.worker.gateway.host_filter import HostFilter
from hutch.worker.gateway.http import Headers, Peer, header, without
from hutch.worker.gateway.metering.meter import error_response
from hutch.worker.gateway.model_calls import ModelCall, model_call

_LINGER_SECONDS = 2


class _ErrorResponse(Exception):
    """Raised to make the gateway send its own response and close the connection."""

    def __init__(self, status: int, text: object, content_type: str = "text/plain") -> None:
        self.body = text if isinstance(text, bytes) else f"{text}\n".encode(errors="replace")
        self.status = status
        self.content_type = content_type


class HttpProxy:
    def __init__(
        self,
        host_filter: HostFilter,
        client: socket.socket,
        over_tls: bool,
        server: socket.socket | None,
    ) -> None:
        self._filter = host_filter
        self._destination = destination = host_filter.destination
        self._policy = destination.policy
        self._client = client
        self._over_tls = destination.credential.uses_tls if destination.credential else over_tls
        self._proxy = None if self._over_tls else destination.proxy("http")
        self._early_server = None if self._proxy else server
        self._server: socket.socket | None = None
        self._may_carry_secrets = destination.policy.secrets.is_bound_to(
            destination.host, destination.port, self._over_tls
        )

    def run(self) -> None:
        client: Peer | None = Peer(self._client, h11.SERVER)
        try:
            while client:
                client = self._exchange(client)
        except _ErrorResponse as response:
            self._send_error(response)
        except h11.ProtocolError:
            raise ConnectionError("malformed HTTP") from None

    def _exchange(self, client: Peer) -> Peer | None:
        """Returns the client's side of the next exchange, if there can be one."""
        try:
            sent = client.receive()
        except h11.RemoteProtocolError:
            refusal = self._filter.refuse("its HTTP is malformed", final=True)
            raise _ErrorResponse(400, refusal) from None
        if not isinstance(sent, h11.Request):
            return None
        target, request = self._check(sent)
        substitutions = self._substitutions(request)
        headers = self._outgoing_headers(sent, substitutions)
        if header(sent.headers, b"expect").lower() == b"100-continue":
            client.send(h11.InformationalResponse(status_code=100, headers=[], reason=b"Continue"))
        call, headers, body = self._begin_model_call(client, request, headers)
        try:
            self._filter.charge(request)
        except Refused as error:
            raise _ErrorResponse(403, error) from None
        if self._proxy and self._proxy.speaks_http:
            target = b"http://%s%s" % (
                endpoint(self._destination.real_host, self._destination.port).encode(),
                target,
            )

        server = Peer(self._connect_to_server(), h11.CLIENT)
        head = server.encode(h11.Request(method=sent.method, target=target, headers=headers))
        try:
            if call:
                server.stream.sendall(head + body)
            is_uploaded = bool(call) or self._upload(client, server, head, sent)
            keep_alive = self._respond(client, server, sent, substitutions, call)
        finally:
            if call:
                call.finish()
        return Peer(self._client, h11.SERVER, client.unread) if keep_alive and is_uploaded else None

    def _check(self, sent: h11.Request) -> tuple[bytes, HttpRequest]:
        destination, headers = self._destination, sent.headers
        target, authority = origin_form(sent.target)
        request, *others = interpretations(sent.method, target, headers)
        try:
            if header(headers, b"transfer-encoding") and header(headers, b"content-length"):
                raise self._filter.refuse(
                    "it has both Content-Length and Transfer-Encoding", request, final=True
                )
            if request.method.upper() in ("CONNECT", "TRACE", "TRACK") or not request.path:
                raise self._filter.refuse(
                    "the gateway does not pass on such requests", request, final=True
                )
            for claim in filter(None, (authority, header(headers, b"host"))):
                self._filter.check_claimed_host(
                    claimed_host(claim), request, strictly=self._may_carry_secrets
                )
            for each in (request, *others):
                self._filter.check_request(each)
        except Refused as error:
            raise _ErrorResponse(403, error) from None
        if header(headers, b"upgrade").lower() == b"websocket" and (
            destination.credential or destination.is_metered
        ):
            raise _ErrorResponse(426, "Hutch cannot meter a WebSocket. Use plain requests.")
        return target, request

    def _substitutions(self, request: HttpRequest) -> dict[bytes, bytes]:
        destination = self._destination
        substitutions = self._policy.secrets.substitutions(
            destination.host, destination.port, request, self._over_tls
        )
        if (credential := destination.credential_for(request)) and credential.key:
            substitutions[credential.placeholder.encode()] = credential.key.encode()
        if (
            not self._over_tls
            and not substitutions
            and self._policy.secrets.is_bound_to(destination.host, destination.port, True)
        ):
            self._policy.activity.note(
                f"No secret is sent to {destination} without TLS. Use https."
            )
        return substitutions

    def _outgoing_headers(self, sent: h11.Request, substitutions: dict[bytes, bytes]) -> Headers:
        destination = self._destination
        host = (
            header(sent.headers, b"host") or endpoint(destination.host, destination.port).encode()
        )
        headers = without(sent.headers.raw_items(), b"host", b"expect")
        if header(headers, b"upgrade").lower() != b"websocket":
            headers = without(headers, b"upgrade", b"http2-settings")  # HTTP/2 would go unread.
        if substitutions:  # A compressed response could not be searched for them.
            headers = [*without(headers, b"accept-encoding"), (b"Accept-Encoding", b"identity")]
        for placeholder, value in substitutions.items():
            headers = [(name, substitute(text, placeholder, value)) for name, text in headers]
        if substitutions and any(set(text) & set(b"\0\r\n") for _, text in headers):
            reason = "a secret of several lines cannot go into a header"
            raise _ErrorResponse(403, self._filter.refuse(reason, final=True))
        if self._proxy and self._proxy.speaks_http and self._proxy.authorization:
            headers.append((b"Proxy-Authorization", self._proxy.authorization))
        headers = [(name, text.strip()) for name, text in headers]
        return [
            (
                b"Host",
                destination.credential.authority.encode() if destination.credential else host,
            ),
            *headers,
        ]

    def _begin_model_call(
        self, client: Peer, request: HttpRequest, headers: Headers
    ) -> tuple[ModelCall | None, Headers, bytes]:
        try:
            if not (call := model_call(self._destination, request)):
                return None, headers, b""
            body = bytearray()
            for chunk in client.body():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    limit = MAX_BODY_BYTES >> 20
                    raise Refused(f"a request to a model cannot be over {limit} MiB")
            return call, *call.begin(headers, bytes(body))
        except Refused as error:
            self._filter.record_budget_refusal(error, request)
            raise _ErrorResponse(*error_response(error), "application/json") from None

    def _connect_to_server(self) -> socket.socket:
        if self._server and readable([self._server], 0):  # The server closed it while it was idle.
            self._drop_server()
        if not self._server:
            try:
                server = self._early_server or self._destination.connect(http_proxy=self._proxy)
                self._early_server = None
                self._server = self._destination.start_tls(server) if self._over_tls else server
            except ConnectionError as error:
                raise _ErrorResponse(502, error) from None
        return self._server

    def _drop_server(self) -> None:
        if self._server:
            self._destination.connection.release(self._server)
        self._server = None

    def _upload(self, client: Peer, server: Peer, head: bytes, sent: h11.Request) -> bool:
        """False if the server stopped reading, in which case it may have sent a response."""
        is_chunked = header(sent.headers, b"transfer-encoding")
        length = None if is_chunked else int(header(sent.headers, b"content-length") or 0)
        try:
            client.forward_body(server, head, length)
        except OSError:
            if not readable([server.stream], 0):
                raise
            return False
        return True

    def _respond(
        self,
        client: Peer,
        server: Peer,
        sent: h11.Request,
        substitutions: dict[bytes, bytes],
        call: ModelCall | None,
    ) -> bool:
        """Returns whether the connection can carry another request."""
        while isinstance(received := server.receive(), h11.InformationalResponse):
            if received.status_code == 101:
                self._client.sendall(
                    client.encode(_head_for_client(received, substitutions)) + server.unread
                )
                server.stream.sendall(client.unread)
                with self._destination.unread():
                    relay(self._client, server.stream)
                return False
        if not isinstance(received, h11.Response):
            raise ConnectionError("the server hung up")
        head = client.encode(_head_for_client(received, substitutions))
        length = _body_length(sent, received)
        is_searched = substitutions and length != 0
        body = server.body()
        if is_searched:
            body = without_echoes(body, substitutions.values(), self._policy.activity.note)
        if call:
            call.respond(received.status_code, header(received.headers, b"content-encoding"))
            self._forward_metered(client, body, head, length, call)
        elif is_searched:
            self._client.sendall(head)
            for chunk in body:
                client.send(h11.Data(chunk))
            client.send(h11.EndOfMessage())
        else:
            server.forward_body(client, head, length)
        if server.unread or not _keeps_alive(received):
            self._drop_server()
        return (
            _keeps_alive(sent) and b"close" not in header(received.headers, b"connection").lower()
        )

    def _forward_metered(
        self, client: Peer, body: Iterable[bytes], head: bytes, left: int | None, call: ModelCall
    ) -> None:
        """The turn is counted before its last byte arrives, so that the next call sees it."""
        self._client.sendall(head)
        for chunk in body:
            call.feed(chunk)
            if left is not None and not (left := left - len(chunk)):
                call.finish()
            client.send(h11.Data(chunk))
        call.finish()
        client.send(h11.EndOfMessage())

    def _send_error(self, response: _ErrorResponse) -> None:
        self._client.sendall(
            b"HTTP/1.1 %d Stopped by Hutch\r\nContent-Type: %s\r\nContent-Length: %d\r\n"
            b"Connection: close\r\n\r\n%s"
            % (response.status, response.content_type.encode(), len(response.body), response.body)
        )
        # Closing on unread bytes would reset the connection before the response is read.
        self._client.settimeout(_LINGER_SECONDS)
        with suppress(OSError):
            socket.socket.shutdown(self._client, socket.SHUT_WR)
            while socket.socket.recv(self._client, BUFFER_SIZE):
                pass


def _head_for_client(
    received: h11.Response | h11.InformationalResponse, substitutions: dict[bytes, bytes]
) -> h11.Response | h11.InformationalResponse:
    """The response head, with placeholders restored where the server echoed a secret."""
    headers, reason = received.headers.raw_items(), received.reason
    for placeholder, value in substitutions.items():
        if len(value) >= MIN_ECHOED_BYTES:
            headers = [(name, substitute(text, value, placeholder)) for name, text in headers]
            reason = substitute(reason, value, placeholder)
    return type(received)(status_code=received.status_code, reason=reason, headers=headers)


def _body_length(sent: h11.Request, received: h11.Response) -> int | None:
    if sent.method == b"HEAD" or received.status_code in (204, 304):
        return 0
    length = header(received.headers, b"content-length")
    return int(length) if length and not header(received.headers, b"transfer-encoding") else None


def _keeps_alive(message: h11.Request | h11.Response) -> bool:
    closes = b"close" in header(message.headers, b"connection").lower()
    return message.http_version == b"1.1" and not closes
