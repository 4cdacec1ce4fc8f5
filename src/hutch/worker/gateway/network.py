"""The network of an environment or a service: accepting its connections and routing each."""

import socket
import threading
from contextlib import suppress
from functools import partial

from hutch.core.network import dns
from hutch.util.relay import relay, set_nodelay
from hutch.worker.gateway.connection import Connection, Connections, ThreadLimit
from hutch.worker.gateway.datagrams import MAX_DATAGRAM, Flows
from hutch.worker.gateway.destination import Destination
from hutch.worker.gateway.dns_server import DnsServer
from hutch.worker.gateway.egress import forward_outbound
from hutch.worker.gateway.namespace import (
    OWN_ADDRESS,
    RESOLVER,
    UDP_RELAY,
    Namespace,
    original_destination,
)
from hutch.worker.gateway.poller import Poller
from hutch.worker.gateway.trust_store import TrustStore
from hutch.worker.gateway.upstream import Upstream
from hutch.worker.policy.environment_policy import EnvironmentPolicy
from hutch.worker.policy.secrets import database_host

_DIAL_SECONDS = 10
_BURST_BYTES = 1 << 20


class Network:
    def __init__(
        self,
        namespace: Namespace,
        policy: EnvironmentPolicy,
        upstream: Upstream,
        trust: TrustStore,
        poller: Poller,
        threads: ThreadLimit,
    ) -> None:
        self._namespace = namespace
        self._policy = policy
        self._upstream = upstream
        self._trust = trust
        self._poller = poller
        self._threads = threads
        self._routes: dict[str, Network | None] = {}
        self._published: dict[int, tuple[list[socket.socket], Connections]] = {}
        self._published_udp: dict[int, list[socket.socket]] = {}
        self._udp_relay: socket.socket | None = None
        self._flows = Flows(poller, partial(self._socket, kind=socket.SOCK_DGRAM))
        self._dns = DnsServer(
            upstream,
            policy.activity,
            is_service=lambda name: name in self._routes,
            is_database=lambda name: bool(self._database_at(name)),
        )
        self._connections = Connections(threads, self._serve)
        self._lock = threading.Lock()
        poller.register(namespace.listener, lambda: self._connections.accept(namespace.listener))
        poller.register(namespace.dns_socket, self._receive_dns_query)

    @property
    def namespace(self) -> str:
        """A path by which a container can join it."""
        return self._namespace.path

    @property
    def owner(self) -> str | None:
        """The path of the user namespace that an engine must join to have power over it."""
        return self._namespace.owner

    def admit_bridges(self) -> None:
        """Serve an engine's containers too. Raises OSError."""
        self._namespace.admit_bridges()

    def dial(self, port: int) -> socket.socket:
        """Connect to a port inside. Raises OSError."""
        for host in ("127.0.0.1", "::1", str(OWN_ADDRESS)):
            with suppress(OSError):
                return self._connect(host, port)
        raise ConnectionRefusedError(f"nothing listens on port {port}")

    def route(self, name: str, other: "Network | None") -> None:
        """Make `name` lead to the other network's localhost. With none, it only resolves."""
        self._routes[name.lower()] = other
        if self._udp_relay is None:
            try:
                self._udp_relay = relay_socket = self._listen(*UDP_RELAY, socket.SOCK_DGRAM)
            except OSError as error:
                self._note_no_udp(error)
            else:
                self._poller.register(relay_socket, partial(self._relay_datagram, relay_socket))

    def routed(self, name: str) -> "Network | None":
        return self._routes.get(name.lower())

    def publish(self, port: int, other: "Network", target: int) -> None:
        """Make a port of this localhost lead to one of the other network. Raises OSError."""

        def serve(connection: Connection) -> None:
            relay(set_nodelay(connection.inside), connection.own(other.dial(target)))

        listeners = self._listen_on_localhost(port, socket.SOCK_STREAM)
        connections = Connections(self._threads, serve)
        self._published[port] = listeners, connections
        for listener in listeners:
            self._poller.register(listener, partial(connections.accept, listener))

    def unpublish(self, port: int) -> None:
        if published := self._published.pop(port, None):
            listeners, connections = published
            for listener in listeners:
                self._poller.close(listener)
            connections.abort()

    def publish_udp(self, port: int, other: "Network", target: int) -> None:
        """As `publish`."""

        def receive(listener: socket.socket) -> None:
            data, sender = listener.recvfrom(MAX_DATAGRAM)
            # Ports that lead to each other would pass one datagram around for ever.
            if target not in other._published_udp:
                other._flows.send(data, listener, sender, target)

        self._published_udp[port] = self._listen_on_localhost(port, socket.SOCK_DGRAM)
        for listener in self._published_udp[port]:
            self._poller.register(listener, partial(receive, listener))

    def unpublish_udp(self, port: int) -> None:
        for listener in self._published_udp.pop(port, ()):
            self._poller.close(listener)

    def close(self) -> None:
        for port in list(self._published):
            self.unpublish(port)
        for port in list(self._published_udp):
            self.unpublish_udp(port)
        if self._udp_relay:
            self._poller.close(self._udp_relay)
        self._flows.close()
        self._poller.unregister(self._namespace.listener)
        self._poller.unregister(self._namespace.dns_socket)
        self._connections.abort()
        with self._lock:
            self._namespace.close()

    def _socket(self, host: str, kind: socket.SocketKind) -> socket.socket:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with self._lock:
            return self._namespace.socket_inside(family, kind)

    def _listen_on_localhost(self, port: int, kind: socket.SocketKind) -> list[socket.socket]:
        listeners = [self._listen("127.0.0.1", port, kind)]
        with suppress(OSError):  # The kernel may have no IPv6.
            listeners.append(self._listen("::1", port, kind))
        return listeners

    def _listen(self, host: str, port: int, kind: socket.SocketKind) -> socket.socket:
        listener = self._socket(host, kind)
        try:
            if kind == socket.SOCK_STREAM:
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                listener.bind((host, port))
                listener.listen(1024)
            else:
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BURST_BYTES)
                listener.bind((host, port))
        except OSError:
            listener.close()
            raise
        listener.setblocking(False)
        return listener

    def _connect(self, host: str, port: int) -> socket.socket:
        stream = self._socket(host, socket.SOCK_STREAM)
        try:
            stream.settimeout(_DIAL_SECONDS)
            stream.connect((host, port))
        except OSError:
            stream.close()
            raise
        stream.settimeout(None)
        return set_nodelay(stream)

    def _serve(self, connection: Connection) -> None:
        if not (target := original_destination(set_nodelay(connection.inside))):
            return
        address, port = target
        host = self._dns.name_of(address) or str(address)
        if address == RESOLVER:
            self._dns.serve_tcp(connection.inside)
        elif host in self._routes:
            if (service := self._routes[host]) is None:
                raise ConnectionRefusedError(f"{host} is not running")
            relay(connection.inside, connection.own(service.dial(port)))
        elif database := self._database_at(host):
            # Imported on first use, so that sqlglot does not slow the worker's start.
            from hutch.worker.gateway.postgres.session import Session

            Session(connection, self._policy, self._upstream, database).run()
        else:
            destination = Destination(connection, self._policy, self._upstream, host, port)
            forward_outbound(destination, self._trust)

    def _receive_dns_query(self) -> None:
        """Runs in the poller's thread, which must not block."""
        dns_socket = self._namespace.dns_socket
        packet, sender = dns_socket.recvfrom(4096)
        if not (question := dns.read_question(packet)):
            return

        def respond() -> None:
            answer = self._dns.answer(question)
            with self._lock:
                dns_socket.sendto(answer, sender)

        if self._dns.needs_lookup(question):
            self._threads.start(respond)
        else:
            dns_socket.sendto(self._dns.answer(question, look_up=False), sender)

    def _relay_datagram(self, listener: socket.socket) -> None:
        """Runs in the poller's thread too."""
        data, sender = listener.recvfrom(MAX_DATAGRAM)
        try:
            address, port = self._namespace.udp_destination(sender)
        except FileNotFoundError:
            return  # The kernel has forgotten it.
        except OSError as error:
            self._note_no_udp(error)
            return
        if service := self._routes.get(self._dns.name_of(address) or ""):
            service._flows.send(data, listener, sender, port)

    def _note_no_udp(self, error: OSError) -> None:
        self._policy.activity.note(
            f"UDP does not reach services by name ({error.strerror}). It needs port "
            f"{UDP_RELAY[1]} to be free, and the module nf_conntrack_netlink in the kernel."
        )

    def _database_at(self, host: str) -> str | None:
        return next((n for n in self._policy.config.databases if database_host(n) == host), None)
