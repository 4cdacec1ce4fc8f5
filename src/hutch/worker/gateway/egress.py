"""Leading a connection outside, reading no more of it than the bounds require."""

import socket
import time
from contextlib import suppress

from hutch.core.network.addresses import canonical_host
from hutch.core.network.sniffing import (
    LONGEST_OPENING,
    Incomplete,
    Opening,
    classify,
    server_name,
)
from hutch.errors import Refused
from hutch.util.relay import BUFFER_SIZE, readable, relay, reset_on_close
from hutch.worker.gateway.connection import Passage
from hutch.worker.gateway.destination import Destination
from hutch.worker.gateway.models import is_metered

_WEB_PORTS = (80, 443)
_HANDSHAKE_SECONDS = 30
_LINE_SECONDS = 0.2
_FIRST_WORD_SECONDS = 1


def lead_out(passage: Passage, host: str, port: int) -> None:
    try:
        _Egress(Destination(passage, host, port)).lead()
    except (Refused, ConnectionError):
        if passage.inside.fileno() >= 0:
            # If the reset comes before it has spoken, Node's `fetch` neither fails nor ends.
            readable([passage.inside], _FIRST_WORD_SECONDS)
        reset_on_close(passage.inside)


class _Egress:
    def __init__(self, destination: Destination) -> None:
        self._to = destination
        self._guard = destination.guard
        self._inside = destination.passage.inside
        self._server: socket.socket | None = None

    def lead(self) -> None:
        to, guard = self._to, self._guard
        to.admit()
        only_http = bool(to.loan) or to.has_request_rules or is_metered(to)
        opens_tls = only_http or to.is_counted or guard.vault.is_bound_to(to.host, to.port, True)
        if not (opens_tls or guard.policy.minds_names or to.proxy("http")):
            self._relay()
            return
        if not only_http and to.port not in _WEB_PORTS:
            self._server = to.connect()  # In some protocols the server speaks first.
        opening = self._await_opening()
        if opening is Opening.TLS:
            self._judge_server_name()
            if opens_tls:
                self._converse(self._open_tls(), over_tls=True)
            else:
                self._relay()
        elif opening is Opening.HTTP or (only_http and opening is Opening.UNSURE):
            self._converse(self._inside, over_tls=False)
        elif opening is None:
            return
        elif only_http or (opening is Opening.HTTP2 and (to.is_counted or to.port in _WEB_PORTS)):
            raise to.refuse("only HTTP/1 can be checked against this host's bounds", final=True)
        else:
            self._relay(watch_first_line=opening is Opening.UNSURE)

    def _await_opening(self) -> Opening | None:
        """None if the client left without a word."""
        waiting = [self._inside, self._server] if self._server else [self._inside]
        if self._inside not in readable(waiting, None):
            return Opening.OTHER
        if not (data := self._inside.recv(LONGEST_OPENING, socket.MSG_PEEK)):
            if not self._server:
                self._to.count()
                return None
            return Opening.OTHER
        deadline = time.monotonic() + _LINE_SECONDS
        while classify(data) is Opening.UNSURE and (more := self._peek_beyond(data, deadline)):
            data = more
        return classify(data)

    def _peek_beyond(self, data: bytes, deadline: float) -> bytes | None:
        """All that has arrived, once that is more than `data`."""
        inside = self._inside
        inside.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, len(data) + 1)
        readable([inside], max(deadline - time.monotonic(), 0))
        inside.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)
        more = inside.recv(LONGEST_OPENING, socket.MSG_PEEK)
        return more if len(more) > len(data) else None

    def _judge_server_name(self) -> None:
        deadline = time.monotonic() + _HANDSHAKE_SECONDS
        data: bytes | None = self._inside.recv(LONGEST_OPENING, socket.MSG_PEEK)
        with suppress(ValueError):
            while data:
                try:
                    name = server_name(data)
                except Incomplete:
                    data = self._peek_beyond(data, deadline)
                    continue
                if name is not None:
                    self._to.judge_claim(canonical_host(name))
                return
        raise self._to.refuse("its TLS handshake is malformed", final=True)

    def _open_tls(self) -> socket.socket:
        context = self._guard.gateway.trust.authority().posing_as(self._to.host)
        secured = self._to.passage.hold(
            context.wrap_socket(self._inside, server_side=True, do_handshake_on_connect=False)
        )
        try:
            secured.settimeout(_HANDSHAKE_SECONDS)
            secured.do_handshake()
        except OSError:
            reason = (
                "the gateway has to read this host's requests, and the program did not accept its "
                "certificate. Have it trust $SSL_CERT_FILE and speak HTTP/1.1"
            )
            raise self._to.refuse(reason, final=True) from None
        secured.settimeout(None)
        return secured

    def _converse(self, client: socket.socket, over_tls: bool) -> None:
        from hutch.worker.gateway.http_proxy import Conversation

        Conversation(self._to, client, over_tls, self._server).run()

    def _relay(self, watch_first_line: bool = False) -> None:
        server = self._server or self._to.connect()
        self._to.count()
        if not watch_first_line or self._pass_first_line(server):
            relay(self._inside, server)

    def _pass_first_line(self, server: socket.socket) -> bool:
        """A client that pauses in mid-line may await an answer, or be spelling out a request.

        False if the server hung up meanwhile.
        """
        line = b""
        while classify(line) is Opening.UNSURE:
            for source in readable([self._inside, server], None):
                if not (data := source.recv(BUFFER_SIZE)):
                    return source is self._inside
                if source is self._inside:
                    # Only the line's start and its end decide what it is.
                    kept = line if len(line) < 64 else b"%s %s" % (line[:16], line[-16:])
                    line = (kept + data).lstrip()
                    if classify(line) in (Opening.HTTP, Opening.HTTP2):
                        raise self._to.refuse("its request came too slowly to check", final=True)
                (server if source is self._inside else self._inside).sendall(data)
        return True
