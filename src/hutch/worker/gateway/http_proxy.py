"""A connection whose HTTP requests are read, so that each is judged and given its secrets."""

import socket
from contextlib import suppress

import h11

from hutch.core.network.addresses import endpoint
from hutch.core.network.placeholders import exchange
from hutch.core.network.requests import claimed_host, origin_form, readings
from hutch.core.network.rules import HttpRequest
from hutch.errors import Refused
from hutch.util.relay import BUFFER_SIZE, readable, relay
from hutch.worker.gateway.destination import Destination
from hutch.worker.gateway.http import Headers, Side, header, without
from hutch.worker.gateway.models import ModelCall, is_metered, model_call

_LARGEST_MODEL_REQUEST = 64 << 20
_LINGER_SECONDS = 2
_SHORTEST_ECHO = 8
_MODEL_HEADERS = (b"content-length", b"transfer-encoding", b"content-encoding", b"accept-encoding")


class _Answer(Exception):
    """The gateway answers by itself, and hangs up."""

    def __init__(self, status: int, text: object, kind: str = "text/plain") -> None:
        self.body = text if isinstance(text, bytes) else f"{text}\n".encode(errors="replace")
        self.status = status
        self.kind = kind


class Conversation:
    def __init__(
        self, to: Destination, client: socket.socket, over_tls: bool, server: socket.socket | None
    ) -> None:
        self._to = to
        self._guard = to.guard
        self._client = client
        self._over_tls = to.loan.uses_tls if to.loan else over_tls
        self._proxy = None if self._over_tls else to.proxy("http")
        self._early_server = None if self._proxy else server
        self._server: socket.socket | None = None
        self._may_carry_secrets = to.guard.vault.is_bound_to(to.host, to.port, self._over_tls)

    def run(self) -> None:
        client: Side | None = Side(self._client, h11.SERVER)
        try:
            while client:
                client = self._exchange(client)
        except _Answer as answer:
            self._answer(answer)
        except h11.ProtocolError:
            raise ConnectionError("malformed HTTP") from None

    def _exchange(self, client: Side) -> Side | None:
        """Returns the client's side of the next exchange, if there can be one."""
        try:
            sent = client.receive()
        except h11.RemoteProtocolError:
            refusal = self._to.refuse("its HTTP is malformed", final=True)
            raise _Answer(400, refusal) from None
        if not isinstance(sent, h11.Request):
            return None
        target, request = self._judge(sent)
        swaps = self._swaps(request)
        headers = self._outgoing(sent, swaps)
        if header(sent.headers, b"expect").lower() == b"100-continue":
            client.send(h11.InformationalResponse(status_code=100, headers=[], reason=b"Continue"))
        call, body = self._begin_model_call(client, request, headers)
        if call:
            headers = without(headers, *_MODEL_HEADERS)
            headers += (b"Content-Length", b"%d" % len(body)), (b"Accept-Encoding", b"identity")
        try:
            self._to.count(request)
        except Refused as error:
            raise _Answer(403, error) from None
        if self._proxy:
            target = b"http://%s%s" % (endpoint(self._to.real_host, self._to.port).encode(), target)

        server = Side(self._reach_server(), h11.CLIENT)
        head = server.encode(h11.Request(method=sent.method, target=target, headers=headers))
        try:
            if call:
                server.stream.sendall(head + body)
            is_whole = bool(call) or self._upload(client, server, head, sent)
            goes_on = self._respond(client, server, sent, swaps, call)
        finally:
            if call:
                call.finish()
        return Side(self._client, h11.SERVER, client.unread) if goes_on and is_whole else None

    def _judge(self, sent: h11.Request) -> tuple[bytes, HttpRequest]:
        to, headers = self._to, sent.headers
        target, named = origin_form(sent.target)
        request, *others = readings(sent.method, target, headers)
        try:
            if header(headers, b"transfer-encoding") and header(headers, b"content-length"):
                raise to.refuse("its length has two readings", request, final=True)
            if request.method.upper() in ("CONNECT", "TRACE", "TRACK") or not request.path:
                raise to.refuse("the gateway does not pass on such requests", request, final=True)
            for claim in filter(None, (named, header(headers, b"host"))):
                to.judge_claim(claimed_host(claim), request, strictly=self._may_carry_secrets)
            for reading in (request, *others):
                to.judge(reading)
        except Refused as error:
            raise _Answer(403, error) from None
        if header(headers, b"upgrade").lower() == b"websocket" and (to.loan or is_metered(to)):
            raise _Answer(426, "Hutch cannot meter a WebSocket. Use plain requests.")
        return target, request

    def _swaps(self, request: HttpRequest) -> dict[bytes, bytes]:
        to = self._to
        swaps = self._guard.vault.swaps(to.host, to.port, request, self._over_tls)
        if (loan := to.loan_for(request)) and loan.key:
            swaps[loan.placeholder.encode()] = loan.key.encode()
        if (
            not self._over_tls
            and not swaps
            and self._guard.vault.is_bound_to(to.host, to.port, True)
        ):
            self._guard.recorder.note(f"No secret is sent to {to} without TLS. Use https.")
        return swaps

    def _outgoing(self, sent: h11.Request, swaps: dict[bytes, bytes]) -> Headers:
        to = self._to
        host = header(sent.headers, b"host") or endpoint(to.host, to.port).encode()
        headers = without(sent.headers.raw_items(), b"host", b"expect")
        if header(headers, b"upgrade").lower() != b"websocket":
            headers = without(headers, b"upgrade", b"http2-settings")  # HTTP/2 would go unread.
        for placeholder, value in swaps.items():
            headers = [(name, exchange(text, placeholder, value)) for name, text in headers]
        if swaps and any(set(text) & set(b"\0\r\n") for _, text in headers):
            reason = "a secret of several lines cannot go into a header"
            raise _Answer(403, to.refuse(reason, final=True))
        if self._proxy and self._proxy.authorization:
            headers.append((b"Proxy-Authorization", self._proxy.authorization))
        headers = [(name, text.strip()) for name, text in headers]
        return [(b"Host", to.loan.authority.encode() if to.loan else host), *headers]

    def _begin_model_call(
        self, client: Side, request: HttpRequest, headers: Headers
    ) -> tuple[ModelCall | None, bytes]:
        try:
            if not (call := model_call(self._to, request)):
                return None, b""
            body = bytearray()
            for piece in client.body():
                body += piece
                if len(body) > _LARGEST_MODEL_REQUEST:
                    raise Refused("the request is too large to meter")
            encoding = header(headers, b"content-encoding").decode("latin-1")
            return call, call.begin(bytes(body), encoding)
        except Refused as error:
            from hutch.worker.gateway.metering import refusal

            self._to.over_budget(error, request)
            raise _Answer(*refusal(error), "application/json") from None

    def _reach_server(self) -> socket.socket:
        if self._server and readable([self._server], 0):  # It hung up while it was idle.
            self._drop_server()
        if not self._server:
            try:
                server = self._early_server or self._to.connect(forwarding=self._proxy)
                self._early_server = None
                self._server = self._to.secure(server) if self._over_tls else server
            except ConnectionError as error:
                raise _Answer(502, error) from None
        return self._server

    def _drop_server(self) -> None:
        if self._server:
            self._to.passage.release(self._server)
        self._server = None

    def _upload(self, client: Side, server: Side, head: bytes, sent: h11.Request) -> bool:
        """False if the server stopped listening, in which case it may have said why."""
        is_chunked = header(sent.headers, b"transfer-encoding")
        length = None if is_chunked else int(header(sent.headers, b"content-length") or 0)
        try:
            client.pass_body(server, head, length)
        except OSError:
            if not readable([server.stream], 0):
                raise
            return False
        return True

    def _respond(
        self,
        client: Side,
        server: Side,
        sent: h11.Request,
        swaps: dict[bytes, bytes],
        call: ModelCall | None,
    ) -> bool:
        """Returns whether the connection can carry another request."""
        while isinstance(got := server.receive(), h11.InformationalResponse):
            if got.status_code == 101:
                self._client.sendall(client.encode(_inward(got, swaps)) + server.unread)
                server.stream.sendall(client.unread)
                relay(self._client, server.stream)
                return False
        if not isinstance(got, h11.Response):
            raise ConnectionError("the server hung up")
        head = client.encode(_inward(got, swaps))
        length = _length(sent, got)
        if call:
            call.status = got.status_code
            self._pass_metered(client, server, head, length, call)
        else:
            server.pass_body(client, head, length)
        if server.unread or not _keeps_alive(got):
            self._drop_server()
        return _keeps_alive(sent) and b"close" not in header(got.headers, b"connection").lower()

    def _pass_metered(
        self, client: Side, server: Side, head: bytes, left: int | None, call: ModelCall
    ) -> None:
        """The turn is counted before its last byte arrives, so that the next call sees it."""
        self._client.sendall(head)
        for piece in server.body():
            call.feed(piece)
            if left is not None and not (left := left - len(piece)):
                call.finish()
            client.send(h11.Data(piece))
        call.finish()
        client.send(h11.EndOfMessage())

    def _answer(self, answer: _Answer) -> None:
        self._client.sendall(
            b"HTTP/1.1 %d Stopped by Hutch\r\nContent-Type: %s\r\nContent-Length: %d\r\n"
            b"Connection: close\r\n\r\n%s"
            % (answer.status, answer.kind.encode(), len(answer.body), answer.body)
        )
        # Closing on unread bytes would reset the connection before the answer is read.
        self._client.settimeout(_LINGER_SECONDS)
        with suppress(OSError):
            socket.socket.shutdown(self._client, socket.SHUT_WR)
            while socket.socket.recv(self._client, BUFFER_SIZE):
                pass


def _inward(
    got: h11.Response | h11.InformationalResponse, swaps: dict[bytes, bytes]
) -> h11.Response | h11.InformationalResponse:
    """With placeholders again where the server echoed a secret."""
    headers = got.headers.raw_items()
    for placeholder, value in swaps.items():
        if len(value) >= _SHORTEST_ECHO:
            headers = [(name, exchange(text, value, placeholder)) for name, text in headers]
    return type(got)(status_code=got.status_code, reason=got.reason, headers=headers)


def _length(sent: h11.Request, got: h11.Response) -> int | None:
    if sent.method == b"HEAD" or got.status_code in (204, 304):
        return 0
    length = header(got.headers, b"content-length")
    return int(length) if length and not header(got.headers, b"transfer-encoding") else None


def _keeps_alive(message: h11.Request | h11.Response) -> bool:
    closes = b"close" in header(message.headers, b"connection").lower()
    return message.http_version == b"1.1" and not closes
