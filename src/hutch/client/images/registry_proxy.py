"""Applying an environment's network rules to skopeo.

A registry redirects its client to other hosts for tokens and for layers, so checking its name is
not enough. skopeo gets this proxy instead, which checks every host.
"""

import http.client
import socket
import socketserver
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies_environment

from hutch.client.host.destinations import check_destination
from hutch.core.config import Network
from hutch.core.network.proxies import is_exempt
from hutch.errors import Error
from hutch.util.http_connect import CONNECT_SECONDS, Proxy
from hutch.util.relay import relay
from hutch.util.threads import start_thread


@contextmanager
def registry_proxy(network: Network) -> Iterator[dict[str, str]]:
    """Yield the variables that make a program use the proxy.

    If the block fails after a host was refused, the refusal is raised as the cause.
    """
    with _Server(network) as proxy:
        start_thread(proxy.serve_forever, 0.02)
        address = f"http://127.0.0.1:{proxy.server_address[1]}"
        variables = {"http_proxy": address, "https_proxy": address, "no_proxy": ""}
        try:
            yield variables | {name.upper(): value for name, value in variables.items()}
        except Error as error:
            raise proxy.refusal or error from None
        finally:
            proxy.shutdown()


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, network: Network) -> None:
        super().__init__(("127.0.0.1", 0), _ConnectHandler)
        self.network = network
        self.refusal: Error | None = None


class _ConnectHandler(socketserver.StreamRequestHandler):
    server: _Server
    timeout = CONNECT_SECONDS

    def handle(self) -> None:
        with suppress(OSError, ValueError, http.client.HTTPException):
            method, target, _ = self.rfile.readline(4096).decode().split()
            http.client.parse_headers(self.rfile)
            url = urlsplit(f"//{target}")
            if method != "CONNECT" or not url.hostname or not url.port:
                return
            try:
                check_destination(self.server.network, url.hostname, url.port)
            except Error as error:
                self.server.refusal = error
                self.wfile.write(b"HTTP/1.1 403 Forbidden\r\n\r\n")
                return
            with _connect(url.hostname, url.port) as server:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                relay(self.connection, server)


def _connect(host: str, port: int) -> socket.socket:
    """Through the user's own proxy, if they have one."""
    proxies = getproxies_environment()
    if not (address := proxies.get("https")) or is_exempt(host, proxies.get("no", "")):
        return socket.create_connection((host, port), CONNECT_SECONDS)
    address = address if "://" in address else f"http://{address}"
    url = urlsplit(address)
    login = unquote(f"{url.username}:{url.password or ''}") if url.username else None
    proxy = Proxy.from_url(address, login)
    stream = proxy.connect()
    try:
        proxy.open_tunnel(stream, host, port)
    except OSError:
        stream.close()
        raise
    return stream
