"""Checking every host that skopeo connects to.

A registry redirects its client to other hosts for tokens and for layers, so checking its name is
not enough. skopeo gets this proxy instead. It uses no proxy for loopback, so `connect_filter` asks
about those connections.
"""

import socket
import socketserver
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from hutch.client.host.proxies import user_proxies
from hutch.core.network.addresses import Address, endpoint, is_loopback
from hutch.core.network.proxies import is_exempt
from hutch.core.network.rules import parse_host
from hutch.errors import Damaged, Error, NotFound, Unavailable
from hutch.util.addresses import connect_to_any
from hutch.util.http_connect import CONNECT_SECONDS, Proxy, UnreachableProxy, UnusableProxy
from hutch.util.relay import relay
from hutch.util.threads import start_thread

Check = Callable[[str, int], list[Address]]
"""Gives the addresses that may be used for a host and port, or raises."""

PROXY_HINT = "Start the proxy, or correct `https_proxy` and `http_proxy`."

_MAX_HEAD_BYTES = 64 << 10
# Resolvers connect a UDP socket to these, without sending anything, to sort a name's addresses.
_SORTING_PORTS = (0, 9, 53)


class RegistryProxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, check: Check) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.check = check
        self.port = self.server_address[1]
        self.refusal: Error | None = None

    @property
    def variables(self) -> dict[str, str]:
        """The environment variables that make a program use the proxy."""
        address = f"http://127.0.0.1:{self.port}"
        variables = {"http_proxy": address, "https_proxy": address, "no_proxy": ""}
        return variables | {name.upper(): value for name, value in variables.items()}

    def allows_directly(self, host: str, port: int) -> bool:
        """Whether a connection to this address may go past the proxy."""
        if (host, port) == self.server_address:
            return True
        if port in _SORTING_PORTS or not is_loopback(host):
            return False
        try:
            return bool(self.check(host, port))
        except Error as error:
            self.refusal = error
            return False


@contextmanager
def registry_proxy(check: Check) -> Iterator[RegistryProxy]:
    """If the block fails after a host was refused, the refusal is raised as the cause."""
    with RegistryProxy(check) as proxy:
        start_thread(proxy.serve_forever, 0.02)
        try:
            yield proxy
        except (NotFound, Damaged):
            raise  # A registry has answered.
        except Error as error:
            raise proxy.refusal or error from None
        finally:
            proxy.shutdown()


class _Handler(socketserver.StreamRequestHandler):
    server: RegistryProxy
    timeout = CONNECT_SECONDS
    rbufsize = 0  # What follows the head is relayed from the socket.

    def handle(self) -> None:
        with suppress(OSError, ValueError):
            request, *headers = self._read_head()
            method, target, _ = request.decode().split()
            is_tunnel = method == "CONNECT"
            url = urlsplit(f"//{target}" if is_tunnel else target)
            try:
                host, port = parse_host(url.hostname or ""), url.port or 80
                addresses = self.server.check(host, port)
                proxy = _user_proxy(host, port, "https" if is_tunnel else "http")
                forwarding = proxy if proxy and proxy.speaks_http and not is_tunnel else None
                server = (
                    forwarding.connect() if forwarding else _connect(host, port, addresses, proxy)
                )
            except (Error, OSError) as error:
                self._fail(error)
                return
            with server:
                if is_tunnel:
                    self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                else:
                    path = url._replace(scheme="", netloc="").geturl() or "/"
                    line = f"{method} {target if forwarding else path} HTTP/1.1\r\n".encode()
                    server.sendall(line + _single_request(headers, forwarding))
                relay(self.connection, server)

    def _read_head(self) -> list[bytes]:
        lines: list[bytes] = []
        left = _MAX_HEAD_BYTES
        while (line := self.rfile.readline(left)) != b"\r\n":
            if not line.endswith(b"\n"):
                raise ValueError("the head is cut short")
            lines.append(line)
            left -= len(line)
        return lines

    def _fail(self, error: Error | OSError) -> None:
        if isinstance(error, UnusableProxy):
            self.server.refusal = Unavailable(str(error), hint="Correct or unset that variable.")
        elif isinstance(error, UnreachableProxy):
            self.server.refusal = Unavailable(str(error), hint=PROXY_HINT)
        elif isinstance(error, Error):
            self.server.refusal = error
        # skopeo quotes the text after the status.
        reason = " ".join(str(error).split()).encode("ascii", "replace")
        self.wfile.write(b"HTTP/1.1 502 dial tcp: %s\r\nConnection: close\r\n\r\n" % reason)


def _single_request(headers: list[bytes], forwarding: Proxy | None) -> bytes:
    """Headers that end the connection, since the next request on it could be for any host."""
    kept = [each for each in headers if not each.lower().startswith((b"connection:", b"proxy-"))]
    if forwarding and forwarding.authorization:
        kept.append(b"Proxy-Authorization: %s\r\n" % forwarding.authorization)
    return b"".join(kept) + b"Connection: close\r\n\r\n"


def _user_proxy(host: str, port: int, scheme: str) -> Proxy | None:
    proxies, logins = user_proxies()
    if scheme not in proxies or is_loopback(host) or is_exempt(host, proxies["no"]):
        return None
    # Unlike curl, container tools also read ports there.
    if endpoint(host, port) in proxies["no"].lower().replace(",", " ").split():
        return None
    return Proxy(proxies[scheme], logins.get(scheme), ssl.create_default_context)


def _connect(host: str, port: int, addresses: list[Address], proxy: Proxy | None) -> socket.socket:
    if proxy:
        return proxy.tunnel(host, port, addresses)
    if not addresses:
        raise ConnectionError(f"no such host: {host}")
    return connect_to_any(addresses, port)
