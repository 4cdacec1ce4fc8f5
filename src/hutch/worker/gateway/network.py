"""An environment's or a service's network, and where its connections lead."""

import socket
import threading
from contextlib import suppress
from ipaddress import IPv4Address
from typing import TYPE_CHECKING

from hutch.core.network import dns
from hutch.core.records import NetworkAttempt
from hutch.errors import Unavailable
from hutch.util.relay import relay, set_nodelay
from hutch.worker.gateway.connection import Passage, Passages, in_thread
from hutch.worker.gateway.namespace import (
    NO_NFTABLES,
    OWN_ADDRESS,
    RESOLVER,
    STAND_INS,
    dialled,
)
from hutch.worker.policy.secrets import database_host

if TYPE_CHECKING:
    from hutch.worker.gateway.guard import Guard

_DIAL_SECONDS = 10


class StandIns:
    """An address for each name that was asked for, so that a connection tells which it is for."""

    def __init__(self) -> None:
        self._addresses: dict[str, IPv4Address] = {}
        self._names: dict[IPv4Address, str] = {}
        self._lock = threading.Lock()

    def address_of(self, name: str) -> IPv4Address:
        with self._lock:
            address = self._addresses.pop(name, None)
            if address is None and len(self._names) < STAND_INS.num_addresses - 2:
                address = STAND_INS[len(self._names) + 1]
            elif address is None:  # Take that of the name that was asked for longest ago.
                address = self._addresses.pop(next(iter(self._addresses)))
            self._addresses[name], self._names[address] = address, name
            return address

    def name_of(self, address: IPv4Address) -> str | None:
        return self._names.get(address)


class Network:
    def __init__(self, guard: "Guard") -> None:
        self._guard = guard
        self._routes: dict[str, Network] = {}
        self._stand_ins = StandIns()
        self._passages = Passages(guard)
        self._lock = threading.Lock()
        try:
            self._namespace = namespace = guard.gateway.namespace()
        except OSError as error:
            raise Unavailable(
                f"cannot make a network namespace: {error.strerror}", hint="Run `hutch doctor`."
            ) from None
        if namespace.fault:
            guard.recorder.note(NO_NFTABLES)
        guard.gateway.doorman.watch(namespace.connections, self._accept)
        guard.gateway.doorman.watch(namespace.questions, self._take_question)

    @property
    def namespace(self) -> str:
        """A path by which a container can join it."""
        return self._namespace.path

    def dial(self, port: int) -> socket.socket:
        """Connect to what listens inside. Raises OSError."""
        for host in ("127.0.0.1", "::1", str(OWN_ADDRESS)):
            with suppress(OSError):
                return self._connect(host, port)
        raise ConnectionRefusedError(f"nothing listens on port {port}")

    def route(self, name: str, other: "Network") -> None:
        """Make a name lead to the other network's localhost."""
        self._routes[name.lower()] = other

    def close(self) -> None:
        for door in (self._namespace.connections, self._namespace.questions):
            self._guard.gateway.doorman.forget(door)
        self._passages.abort()
        with self._lock:
            self._namespace.close()

    def _connect(self, host: str, port: int) -> socket.socket:
        with self._lock:
            stream = self._namespace.socket_inside(
                socket.AF_INET6 if ":" in host else socket.AF_INET
            )
        try:
            stream.settimeout(_DIAL_SECONDS)
            stream.connect((host, port))
        except OSError:
            stream.close()
            raise
        stream.settimeout(None)
        return set_nodelay(stream)

    def _accept(self) -> None:
        self._passages.start(self._namespace.connections.accept()[0], self._lead)

    def _lead(self, passage: Passage) -> None:
        if not (target := dialled(set_nodelay(passage.inside))):
            return
        address, port = target
        host = self._stand_ins.name_of(address) or str(address)
        if address == RESOLVER:
            self._answer_stream(passage.inside)
        elif service := self._routes.get(host):
            relay(passage.inside, passage.hold(service.dial(port)))
        elif database := self._database_at(host):
            from hutch.worker.gateway.postgres.session import Session

            Session(passage, database).run()
        else:
            from hutch.worker.gateway.egress import lead_out

            lead_out(passage, host, port)

    def _take_question(self) -> None:
        door = self._namespace.questions
        packet, sender = door.recvfrom(4096)
        if not (question := dns.read_question(packet)):
            return

        def respond() -> None:
            answer = self._answer(question)
            with self._lock:
                door.sendto(answer, sender)

        if question.name and question.wants_address and self._needs_look_up(question.name):
            in_thread(self._guard, respond)
        else:
            door.sendto(self._answer(question, look_up=False), sender)

    def _answer_stream(self, stream: socket.socket) -> None:
        with stream.makefile("rb") as source:
            while question := dns.read_question(source.read(int.from_bytes(source.read(2)))):
                answer = self._answer(question)
                stream.sendall(len(answer).to_bytes(2) + answer)

    def _answer(self, question: dns.Question, look_up: bool = True) -> bytes:
        """No question is passed on, and no real address comes in."""
        if not (name := question.name):
            return question.reply(dns.NO_SUCH_NAME)
        if not question.wants_address:
            return question.reply(dns.NO_ERROR)
        if look_up and self._needs_look_up(name):
            try:
                self._guard.outside.addresses(name)
            except socket.gaierror as error:
                self._guard.recorder.attempt(NetworkAttempt(name, 53, True, reason="no such host"))
                is_passing = error.errno == socket.EAI_AGAIN
                return question.reply(dns.SERVER_FAILURE if is_passing else dns.NO_SUCH_NAME)
        return question.reply(dns.NO_ERROR, self._stand_ins.address_of(name))

    def _needs_look_up(self, name: str) -> bool:
        is_ours = name in self._routes or self._database_at(name)
        return not is_ours and self._guard.outside.needs_look_up(name)

    def _database_at(self, host: str) -> str | None:
        return next((n for n in self._guard.config.databases if database_host(n) == host), None)
