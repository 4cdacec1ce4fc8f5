"""Holding skopeo to an environment's network rules.

A registry sends its client on to other hosts for tokens and for layers, so checking its name is
not enough. skopeo gets this proxy instead, which checks every host.
"""

import base64
import http.client
import select
import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies_environment

from hutch.client.host.access import check_destination
from hutch.core.config import Network
from hutch.core.network.proxies import is_exempt
from hutch.errors import Error

_PATIENCE = 30


@contextmanager
def registry_proxy(network: Network) -> Iterator[dict[str, str]]:
    """Variables that lead a program through the proxy. If it fails, a refusal is the cause."""
    with _Proxy(network) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        address = f"http://127.0.0.1:{proxy.server_address[1]}"
        variables = {"http_proxy": address, "https_proxy": address, "no_proxy": ""}
        try:
            yield variables | {name.upper(): value for name, value in variables.items()}
        except Error as error:
            raise proxy.refusal or error from None
        finally:
            proxy.shutdown()


class _Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, network: Network) -> None:
        super().__init__(("127.0.0.1", 0), _Tunnel)
        self.network = network
        self.refusal: Error | None = None


class _Tunnel(socketserver.StreamRequestHandler):
    server: _Proxy
    timeout = _PATIENCE

    def handle(self) -> None:
        with suppress(OSError, ValueError, http.client.HTTPException):
            method, target, _ = self.rfile.readline(4096).decode().split()
            http.client.parse_headers(self.rfile)
            place = urlsplit(f"//{target}")
            if method != "CONNECT" or not place.hostname or not place.port:
                return
            try:
                check_destination(self.server.network, place.hostname, place.port)
            except Error as error:
                self.server.refusal = error
                self.wfile.write(b"HTTP/1.1 403 Forbidden\r\n\r\n")
                return
            with _connect(place.hostname, place.port) as far:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                _relay(self.connection, far)


def _connect(host: str, port: int) -> socket.socket:
    """Through the user's own proxy, if they have one."""
    proxies = getproxies_environment()
    if not (address := proxies.get("https")) or is_exempt(host, proxies.get("no", "")):
        return socket.create_connection((host, port), _PATIENCE)
    proxy = urlsplit(address if "://" in address else f"http://{address}")
    headers = {}
    if proxy.username:
        login = unquote(f"{proxy.username}:{proxy.password or ''}").encode()
        headers["Proxy-Authorization"] = f"Basic {base64.b64encode(login).decode()}"
    tunnel = http.client.HTTPConnection(proxy.hostname or "", proxy.port, timeout=_PATIENCE)
    tunnel.set_tunnel(host, port, headers)
    tunnel.connect()
    far: socket.socket = tunnel.sock
    return far


def _relay(near: socket.socket, far: socket.socket) -> None:
    while True:
        for source in select.select([near, far], [], [])[0]:
            if not (data := source.recv(1 << 18)):
                return
            (far if source is near else near).sendall(data)
