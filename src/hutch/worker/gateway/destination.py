"""The host that an outbound connection is for, and how to connect to it."""

import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from hutch.core.network.addresses import endpoint
from hutch.core.network.policy import ResolvedAddress
from hutch.core.network.rules import HttpRequest
from hutch.core.records import NetworkAttempt
from hutch.util.addresses import connect_to_any
from hutch.util.http_connect import CONNECT_SECONDS, Proxy
from hutch.worker.gateway.connection import Connection
from hutch.worker.gateway.metering.routes import is_model_host
from hutch.worker.gateway.upstream import Upstream
from hutch.worker.policy.environment_policy import EnvironmentPolicy
from hutch.worker.policy.model_credentials import ModelCredential

if TYPE_CHECKING:
    import ssl  # Slow to import.


class Destination:
    """`HostFilter.check_host` must have passed before `connect` is called."""

    def __init__(
        self,
        connection: Connection,
        policy: EnvironmentPolicy,
        upstream: Upstream,
        host: str,
        port: int,
    ) -> None:
        self.connection = connection
        self.policy = policy
        self.upstream = upstream
        self.host = host
        self.port = port
        self.credential = next(iter(policy.model_credentials.for_endpoint(host, port)), None)
        self.real_host = self.credential.host if self.credential else host
        self.allowed_addresses: Sequence[ResolvedAddress | None] = [None]
        """None stands for an address that only the user's proxy can resolve."""

    def __str__(self) -> str:
        return endpoint(self.host, self.port)

    @property
    def is_metered(self) -> bool:
        """Whether a budget for tokens or money depends on what is sent there."""
        limits = self.policy.budget.limits
        if limits.tokens is None and limits.usd is None:
            return False
        return is_model_host(self.real_host, self.policy.config)

    @contextmanager
    def unread(self) -> Iterator[None]:
        """While bytes pass unread, a new budget that must count them ends the connection."""
        ledger = self.policy.budget.ledger
        ledger.subscribe(self)
        try:
            self.budget_changed()
            yield
        finally:
            ledger.unsubscribe(self)

    def budget_changed(self) -> None:
        if self.is_metered:
            self.policy.activity.note(
                f"A connection to {self} was closed, since the new budget could not count it."
            )
            self.connection.abort()

    def credential_for(self, request: HttpRequest) -> ModelCredential | None:
        credentials = self.policy.model_credentials.for_endpoint(self.host, self.port)
        return next((each for each in credentials if each.covers(request.path)), None)

    def proxy(self, scheme: str) -> Proxy | None:
        return self.upstream.proxy_for(self.real_host, scheme)

    def connect(self, *, http_proxy: Proxy | None = None) -> socket.socket:
        """Connect to the host, or to an `http_proxy` that speaks HTTP and is sent absolute URLs."""
        addresses = [each.address for each in self.allowed_addresses if each and each.address]
        try:
            if http_proxy and http_proxy.speaks_http:
                return self.connection.own(http_proxy.connect())
            if proxy := http_proxy or self.proxy("https"):
                return self.connection.own(proxy.tunnel(self.real_host, self.port, addresses))
            return self.connection.own(connect_to_any(addresses, self.port))
        except OSError as error:
            raise self.unreachable(error) from None

    def start_tls(self, stream: socket.socket) -> "ssl.SSLSocket":
        """Verifies the server's certificate."""
        context = self.upstream.tls_context()
        try:
            secured = self.connection.own(
                context.wrap_socket(
                    stream, server_hostname=self.real_host, do_handshake_on_connect=False
                )
            )
            secured.settimeout(CONNECT_SECONDS)
            secured.do_handshake()
        except OSError as error:
            raise self.unreachable(error) from None
        secured.settimeout(None)
        return secured

    def unreachable(self, error: OSError) -> ConnectionError:
        """Record that an allowed connection failed. From inside, that looks like a refusal."""
        reason = getattr(error, "verify_message", None) or error.strerror or str(error)
        self.record_attempt(True, None, reason)
        self.policy.activity.note(f"Could not reach {self}: {reason}.")
        return ConnectionError(f"Hutch could not reach {self}: {reason}")

    def record_attempt(
        self, allowed: bool, request: HttpRequest | None, reason: str | None = None
    ) -> None:
        method, path = request or (None, None)
        self.policy.activity.attempt(
            NetworkAttempt(self.host, self.port, allowed, method, path, reason)
        )
