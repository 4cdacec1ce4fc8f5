"""The DNS server inside a network. It forwards no query, and reveals no real address."""

import socket
import threading
from collections.abc import Callable
from ipaddress import IPv4Address, IPv4Network, IPv6Address

from hutch.core.network import dns
from hutch.core.network.addresses import is_loopback
from hutch.core.records import NetworkAttempt
from hutch.worker.gateway.namespace import FAKE_IP_RANGE, SERVICE_IP_RANGE
from hutch.worker.gateway.upstream import Upstream
from hutch.worker.policy.activity import Recorder


class FakeIps:
    """A made-up address for each name, so that a connection's address identifies the name."""

    def __init__(self, addresses: IPv4Network) -> None:
        self._range = addresses
        self._addresses: dict[str, IPv4Address] = {}
        self._names: dict[IPv4Address, str] = {}
        self._lock = threading.Lock()

    def address_of(self, name: str) -> IPv4Address:
        with self._lock:
            address = self._addresses.pop(name, None)
            if address is None and len(self._names) < self._range.num_addresses - 2:
                address = self._range[len(self._names) + 1]
            elif address is None:  # Reuse the address of the least recently queried name.
                address = self._addresses.pop(next(iter(self._addresses)))
            self._addresses[name], self._names[address] = address, name
            return address

    def name_of(self, address: IPv4Address) -> str | None:
        return self._names.get(address)


class DnsServer:
    def __init__(
        self,
        upstream: Upstream,
        activity: Recorder,
        is_service: Callable[[str], bool],
        is_database: Callable[[str], bool],
    ) -> None:
        """The names of services and databases are never looked up."""
        self._service_ips = FakeIps(SERVICE_IP_RANGE)
        self._other_ips = FakeIps(FAKE_IP_RANGE)
        self._upstream = upstream
        self._activity = activity
        self._is_service = is_service
        self._is_database = is_database

    def name_of(self, address: IPv4Address) -> str | None:
        return self._service_ips.name_of(address) or self._other_ips.name_of(address)

    def needs_lookup(self, question: dns.Question) -> bool:
        """Whether the answer depends on a real lookup, which can block."""
        name = question.name
        if not name or not question.wants_address or is_loopback(name):
            return False
        is_internal = self._is_service(name) or self._is_database(name)
        return not is_internal and self._upstream.needs_lookup(name)

    def answer(self, question: dns.Question, *, look_up: bool = True) -> bytes:
        if not (name := question.name):
            return question.reply(dns.NO_SUCH_NAME)
        if is_loopback(name) and question.wants_address:
            return question.reply(dns.NO_ERROR, IPv4Address("127.0.0.1"))
        if is_loopback(name) and question.wants_ipv6_address:
            return question.reply(dns.NO_ERROR, IPv6Address("::1"))
        if not question.wants_address:
            return question.reply(dns.NO_ERROR)
        if look_up and self.needs_lookup(question):
            try:
                self._upstream.addresses(name)
            except socket.gaierror as error:
                self._activity.attempt(NetworkAttempt(name, 53, True, reason="no such host"))
                is_temporary = error.errno == socket.EAI_AGAIN
                return question.reply(dns.SERVER_FAILURE if is_temporary else dns.NO_SUCH_NAME)
        fake_ips = self._service_ips if self._is_service(name) else self._other_ips
        return question.reply(dns.NO_ERROR, fake_ips.address_of(name))

    def serve_tcp(self, stream: socket.socket) -> None:
        with stream.makefile("rb") as source:
            while question := dns.read_question(source.read(int.from_bytes(source.read(2)))):
                answer = self.answer(question)
                stream.sendall(len(answer).to_bytes(2) + answer)
