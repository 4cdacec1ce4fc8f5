"""Resolving and connecting to hosts from the worker's own network."""

import re
import socket
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from hutch.core.network.addresses import (
    MACHINE,
    WEB_PORTS,
    Address,
    Scope,
    as_address,
    is_internal_name,
    is_loopback,
    scope_of,
)
from hutch.core.network.policy import ResolvedAddress
from hutch.core.network.proxies import is_exempt
from hutch.core.sql.urls import DatabaseUrl
from hutch.util.addresses import connect_to_any as connect_to_any
from hutch.util.addresses import is_own
from hutch.util.http_connect import Proxy
from hutch.worker.gateway.tool_settings import ToolSettings
from hutch.worker.gateway.trust_store import TrustStore
from hutch.worker.policy.environment_policy import EnvironmentPolicy

if TYPE_CHECKING:
    import ssl

_CACHE_SECONDS = 15


class Upstream:
    """How one environment's hosts are resolved and reached, and which servers it trusts."""

    def __init__(
        self, policy: EnvironmentPolicy, settings: ToolSettings, trust: TrustStore
    ) -> None:
        self._policy = policy
        self._settings = settings
        self._trust = trust
        self._cache: dict[str, tuple[float, list[Address]]] = {}

    def needs_lookup(self, name: str) -> bool:
        """A refused name is not looked up. It appears to exist, so that the port is learnt too."""
        rules = self._policy.network
        return not (
            rules.static_address(name)
            or self._cached(name)
            or rules.refusal(name, None)
            or self.proxy_for(name, "https")
        )

    def addresses(self, host: str) -> list[Address]:
        return self._look_up(self._policy.network.static_hosts.get(host, host))

    def _look_up(self, host: str) -> list[Address]:
        if address := as_address(host):
            return [address]
        if not (addresses := self._cached(host)):
            found = socket.getaddrinfo(host.encode(), None, type=socket.SOCK_STREAM)
            addresses = list(filter(None, dict.fromkeys(as_address(str(f[4][0])) for f in found)))
            if len(self._cache) > 1000:
                self._cache = {}
            self._cache[host] = time.monotonic() + _CACHE_SECONDS, addresses
        return addresses

    def _cached(self, host: str) -> list[Address]:
        until, addresses = self._cache.get(host, (0.0, []))
        return addresses if time.monotonic() < until else []

    def resolve(self, host: str, port: int) -> list[ResolvedAddress]:
        resolved = []
        for address in self.addresses(host):
            own = scope_of(address) is Scope.PUBLIC and is_own(address)
            is_internal = own or scope_of(address) is not Scope.PUBLIC
            resolved.append(
                ResolvedAddress(address, own, is_internal and self._is_mirror(host, address, port))
            )
        return resolved

    def unresolved(self, host: str, port: int) -> ResolvedAddress:
        """For an internal name that is left to the proxy."""
        is_mirror = any(
            _is_under(host, mirror) and port in (own_port, *WEB_PORTS)
            for mirror, own_port in self._settings.host_settings.mirrors
        )
        return ResolvedAddress(None, is_mirror=is_mirror)

    def proxy_for(self, host: str, scheme: str) -> Proxy | None:
        proxies = self._settings.host_settings.proxies
        if scheme not in proxies or host in self._policy.network.static_hosts or is_loopback(host):
            return None
        if is_exempt(host, proxies.get("no", "")):
            return None
        login = self._policy.secrets.access.proxy_logins.get(scheme)
        return Proxy(proxies[scheme], login, self.tls_context)

    def tls_context(self) -> "ssl.SSLContext":
        return self._trust.client_context(self._settings.bundle)

    def database_authorities(self, url: DatabaseUrl) -> bytes:
        """The URL's own `sslrootcert` if it has one, else all trusted CA certificates."""
        own = self._policy.secrets.access.database_authorities.get(url.root_certificate or "")
        return own or self._settings.bundle.read_bytes()

    def _is_mirror(self, host: str, address: Address, port: int) -> bool:
        # A mirror on this machine must not give access to its other servers.
        on_web_port = port in WEB_PORTS and scope_of(address) is not Scope.LOCAL
        settings = self._settings.host_settings
        for mirror, own_port in settings.mirrors:
            name = MACHINE if is_loopback(mirror) else mirror
            if not _is_under(host, name) and (
                mirror in settings.named_mirrors or not self._may_be_public(host)
            ):
                continue
            with suppress(socket.gaierror):
                if (on_web_port or port == own_port) and address in self._look_up(mirror):
                    return True
        return False

    def _may_be_public(self, host: str) -> bool:
        """Whether it could be a public site, which the network's DNS leads to a cache."""
        return not (
            as_address(host)
            or is_internal_name(host)
            or any(_is_under(host, domain) for domain in self._search_domains)
        )

    @cached_property
    def _search_domains(self) -> list[str]:
        """The domains that the network calls its own."""
        with suppress(OSError):
            text = Path("/etc/resolv.conf").read_text(errors="replace").lower()
            lines = re.findall(r"^(?:search|domain)[ \t]([^#;\n]*)", text, re.MULTILINE)
            return [domain.strip(".") for line in lines for domain in line.split()]
        return []


def _is_under(host: str, domain: str) -> bool:
    return f".{host}".endswith(f".{domain}")
