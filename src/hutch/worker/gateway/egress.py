"""Forwarding an outbound connection, inspecting no more of it than the policy requires."""

import socket
import time
from contextlib import suppress

from hutch.core.network.addresses import WEB_PORTS, canonical_host
from hutch.core.network.sniffing import PEEK_SIZE, Incomplete, WireProtocol, classify, server_name
from hutch.errors import Refused
from hutch.util.relay import BUFFER_SIZE, readable, relay, reset_on_close
from hutch.worker.gateway.destination import Destination
from hutch.worker.gateway.host_filter import HostFilter
from hutch.worker.gateway.trust_store import TrustStore

_HANDSHAKE_SECONDS = 30
_LINE_SECONDS = 0.2
_FIRST_BYTE_SECONDS = 1


def forward_outbound(destination: Destination, trust: TrustStore) -> None:
    inside = destination.connection.inside
    try:
        _Egress(destination, trust).run()
    except (Refused, ConnectionError):
        if inside.fileno() >= 0:
            # If the reset comes before it has sent anything, Node's `fetch` neither fails nor ends.
            readable([inside], _FIRST_BYTE_SECONDS)
        reset_on_close(inside)


class _Egress:
    def __init__(self, destination: Destination, trust: TrustStore) -> None:
        self._destination = destination
        self._filter = HostFilter(destination)
        self._trust = trust
        self._inside = destination.connection.inside
        self._server: socket.socket | None = None

    def run(self) -> None:
        destination, host_filter = self._destination, self._filter
        policy = destination.policy
        host_filter.check_host()
        only_http = (
            bool(destination.credential) or host_filter.has_request_rules or destination.is_metered
        )
        intercepts_tls = (
            only_http
            or host_filter.has_request_budget
            or policy.secrets.is_bound_to(destination.host, destination.port, True)
        )
        if not (intercepts_tls or host_filter.checks_claimed_hosts or destination.proxy("http")):
            self._relay()
            return
        if not only_http and destination.port not in WEB_PORTS:
            self._server = destination.connect()  # In some protocols the server speaks first.
        protocol = self._sniff()
        if protocol is WireProtocol.TLS:
            self._check_server_name()
            if intercepts_tls:
                self._proxy_http(self._intercept_tls(), over_tls=True)
            else:
                self._relay()
        elif protocol is WireProtocol.HTTP or (only_http and protocol is WireProtocol.UNDECIDED):
            self._proxy_http(self._inside, over_tls=False)
        elif protocol is None:
            return
        elif only_http or (
            protocol is WireProtocol.HTTP2
            and (host_filter.has_request_budget or destination.port in WEB_PORTS)
        ):
            raise host_filter.refuse(
                "only HTTP/1 can be checked against this host's rules", final=True
            )
        elif protocol is WireProtocol.HTTP2 and not host_filter.may_hide_claimed_host:
            raise host_filter.refuse(
                "unencrypted HTTP/2 could ask for another site. Use TLS, or have the user give "
                "the name an entry in `network.hosts`",
                final=True,
            )
        else:
            self._relay(watch_first_line=protocol is WireProtocol.UNDECIDED)

    def _sniff(self) -> WireProtocol | None:
        """None if the client closed without sending anything."""
        waiting = [self._inside, self._server] if self._server else [self._inside]
        if self._inside not in readable(waiting, None):
            return WireProtocol.OTHER
        if not (data := self._inside.recv(PEEK_SIZE, socket.MSG_PEEK)):
            if not self._server:
                self._filter.charge()
                return None
            return WireProtocol.OTHER
        deadline = time.monotonic() + _LINE_SECONDS
        while classify(data) is WireProtocol.UNDECIDED and (
            more := self._peek_beyond(data, deadline)
        ):
            data = more
        return classify(data)

    def _peek_beyond(self, data: bytes, deadline: float) -> bytes | None:
        """All that has arrived, once that is more than `data`."""
        inside = self._inside
        inside.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, len(data) + 1)
        readable([inside], max(deadline - time.monotonic(), 0))
        inside.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)
        more = inside.recv(PEEK_SIZE, socket.MSG_PEEK)
        return more if len(more) > len(data) else None

    def _check_server_name(self) -> None:
        deadline = time.monotonic() + _HANDSHAKE_SECONDS
        data: bytes | None = self._inside.recv(PEEK_SIZE, socket.MSG_PEEK)
        with suppress(ValueError):
            while data:
                try:
                    name = server_name(data)
                except Incomplete:
                    data = self._peek_beyond(data, deadline)
                    continue
                if name is not None:
                    self._filter.check_claimed_host(canonical_host(name))
                return
        raise self._filter.refuse("its TLS handshake is malformed", final=True)

    def _intercept_tls(self) -> socket.socket:
        context = self._trust.authority().server_context(self._destination.host)
        secured = self._destination.connection.own(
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
            raise self._filter.refuse(reason, final=True) from None
        secured.settimeout(None)
        return secured

    def _proxy_http(self, client: socket.socket, over_tls: bool) -> None:
        # Imported on first use, so that h11 does not slow the worker's start.
        from hutch.worker.gateway.http_proxy import HttpProxy

        HttpProxy(self._filter, client, over_tls, self._server).run()

    def _relay(self, watch_first_line: bool = False) -> None:
        server = self._server or self._destination.connect()
        self._filter.charge()
        with self._destination.unread():
            if not watch_first_line or self._forward_first_line(server):
                relay(self._inside, server)

    def _forward_first_line(self, server: socket.socket) -> bool:
        """A client that pauses mid-line may be waiting for the server, or sending HTTP slowly.

        Returns False if the server closed the connection meanwhile.
        """
        line = b""
        while classify(line) is WireProtocol.UNDECIDED:
            for source in readable([self._inside, server], None):
                if not (data := source.recv(BUFFER_SIZE)):
                    return source is self._inside
                if source is self._inside:
                    # Only the line's start and its end decide what it is.
                    kept = line if len(line) < 64 else b"%s %s" % (line[:16], line[-16:])
                    line = (kept + data).lstrip()
                    if classify(line) in (WireProtocol.HTTP, WireProtocol.HTTP2):
                        raise self._filter.refuse(
                            "its request came too slowly to check", final=True
                        )
                (server if source is self._inside else self._inside).sendall(data)
        return True
