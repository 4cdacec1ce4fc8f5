"""Finding and reaching hosts from the worker's own network."""

import base64
import errno
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from hutch.core.network.addresses import (
    Address,
    Reach,
    as_address,
    endpoint,
    is_loopback,
    reach_of,
)
from hutch.core.network.policy import Place
from hutch.core.network.proxies import is_exempt
from hutch.util.relay import set_nodelay

if TYPE_CHECKING:
    from hutch.worker.gateway.guard import Guard

CONNECT_SECONDS = 30

_REMEMBER_SECONDS = 15
_NEXT_ADDRESS_SECONDS = 3
_WEB_PORTS = (80, 443)
_ELSEWHERE = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT, errno.ENETUNREACH, errno.EHOSTUNREACH)


@dataclass(frozen=True)
class Proxy:
    host: str
    port: int
    authorization: bytes | None


class Outside:
    def __init__(self, guard: "Guard") -> None:
        self._guard = guard
        self._found: dict[str, tuple[float, list[Address]]] = {}

    def needs_look_up(self, name: str) -> bool:
        """A refused name is not looked up. It seems to exist, so that its port becomes known."""
        guard = self._guard
        return not (
            guard.policy.stated_address(name)
            or self._remembered(name)
            or guard.policy.refusal(name, None)
            or self.proxy_for(name, "https")
        )

    def addresses(self, host: str) -> list[Address]:
        return self._look_up(self._guard.policy.pins.get(host, host))

    def _look_up(self, host: str) -> list[Address]:
        if address := as_address(host):
            return [address]
        if not (addresses := self._remembered(host)):
            found = socket.getaddrinfo(host.encode(), None, type=socket.SOCK_STREAM)
            addresses = list(filter(None, dict.fromkeys(as_address(str(f[4][0])) for f in found)))
            if len(self._found) > 1000:
                self._found = {}
            self._found[host] = time.monotonic() + _REMEMBER_SECONDS, addresses
        return addresses

    def _remembered(self, host: str) -> list[Address]:
        until, addresses = self._found.get(host, (0.0, []))
        return addresses if time.monotonic() < until else []

    def places(self, host: str, port: int) -> list[Place]:
        places = []
        for address in self.addresses(host):
            is_own = reach_of(address) is Reach.PUBLIC and _is_own(address)
            is_near = is_own or reach_of(address) is not Reach.PUBLIC
            places.append(Place(address, is_own, is_near and self._has_mirror(address, port)))
        return places

    def proxy_for(self, host: str, scheme: str) -> Proxy | None:
        proxies = self._guard.settings.surroundings.proxies
        if scheme not in proxies or host in self._guard.policy.pins or is_loopback(host):
            return None
        if is_exempt(host, proxies.get("no", "")):
            return None
        url = urlsplit(proxies[scheme])
        login = self._guard.vault.access.proxy_logins.get(scheme)
        return Proxy(
            url.hostname or "",
            url.port or 80,
            b"Basic " + base64.b64encode(login.encode()) if login else None,
        )

    def _has_mirror(self, address: Address, port: int) -> bool:
        # A mirror on this machine must not open its other servers.
        on_web_port = port in _WEB_PORTS and reach_of(address) is not Reach.LOCAL
        for host, own_port in self._guard.settings.surroundings.mirrors:
            with suppress(socket.gaierror):
                if (on_web_port or port == own_port) and address in self._look_up(host):
                    return True
        return False


def connect(addresses: list[Address], port: int) -> socket.socket:
    """To the first address that answers. Raises the last one's error."""
    for address in addresses[:-1]:
        with suppress(OSError):
            return _connect(address, port, _NEXT_ADDRESS_SECONDS)
    return _connect(addresses[-1], port, CONNECT_SECONDS)


def connect_to_proxy(proxy: Proxy) -> socket.socket:
    stream = socket.create_connection((proxy.host, proxy.port), CONNECT_SECONDS)
    stream.settimeout(None)
    return set_nodelay(stream)


def open_tunnel(stream: socket.socket, proxy: Proxy, host: str, port: int) -> None:
    target = endpoint(host, port).encode()
    login = b"Proxy-Authorization: %s\r\n" % proxy.authorization if proxy.authorization else b""
    stream.settimeout(CONNECT_SECONDS)
    stream.sendall(b"CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n" % (target, target, login))
    answer = b""
    # A byte at a time: what follows the head belongs to the tunnel.
    while not answer.endswith(b"\r\n\r\n") and len(answer) < 16384 and (byte := stream.recv(1)):
        answer += byte
    status = answer.partition(b"\r\n")[0].partition(b" ")[2]
    if not status.startswith(b"2"):
        raise ConnectionError(f"the proxy answered {status[:80].decode('latin-1') or 'nothing'}")
    stream.settimeout(None)


def _connect(address: Address, port: int, seconds: float) -> socket.socket:
    stream = socket.socket(_family(address))
    try:
        stream.settimeout(seconds)
        stream.connect((str(address), port))
    except OSError:
        stream.close()
        raise
    stream.settimeout(None)
    return set_nodelay(stream)


def _is_own(address: Address) -> bool:
    """Neither question sends a packet."""
    try:
        with socket.socket(_family(address), socket.SOCK_DGRAM) as probe:
            probe.bind((str(address), 0))
        if Path(f"/proc/sys/net/ipv{address.version}/ip_nonlocal_bind").read_text() == "0\n":
            return True
        with socket.socket(_family(address), socket.SOCK_DGRAM) as probe:
            probe.connect((str(address), 9))
            return as_address(probe.getsockname()[0]) == address
    except OSError as error:
        if error.errno not in _ELSEWHERE:
            raise
        return False


def _family(address: Address) -> socket.AddressFamily:
    return socket.AF_INET if address.version == 4 else socket.AF_INET6
