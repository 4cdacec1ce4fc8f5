"""Ports of environments, on the user's loopback."""

import logging
import socket
import threading
import zlib
from contextlib import suppress
from functools import partial

from hutch.client.link.port_forward import forward
from hutch.errors import Error, NotFound, Unavailable
from hutch.util.sockets import Acceptor
from hutch.wire.connection import Connection
from hutch.wire.messages.commands import Dial
from hutch.wire.messages.environments import Inspect

log = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
_STABLE_PORTS = range(20000, 32000)
"""Above what servers commonly use, and below what systems hand out."""
_MOST_TUNNELS = 1000
"""More than a new environment may have, since earlier releases accepted any number."""


class Tunnels:
    """The listening sockets for one worker's environments."""

    def __init__(self, connection: Connection, *, is_local: bool) -> None:
        self._connection = connection
        self._forward = partial(forward, connection, is_local=is_local)
        self._open: dict[tuple[str, str], dict[int, Acceptor]] = {}
        self._lock = threading.Lock()

    def refresh(self, project: str, env: str) -> dict[int, int]:
        """Open and close what the environment now wants. Returns the user's port for each."""
        with self._lock:
            # Asked, not taken from an event: an old one would close what was just handed out.
            try:
                ports = self._connection.call(Inspect(project=project, env=env)).ports
            except NotFound:
                ports = ()
            wanted = [port for port in dict.fromkeys(ports) if 0 < port < 65536]
            if len(wanted) > _MOST_TUNNELS:
                log.warning("only %d of the ports of %s are forwarded", _MOST_TUNNELS, env)
                del wanted[_MOST_TUNNELS:]
            tunnels = self._open.setdefault((project, env), {})
            for port in tunnels.keys() - wanted:
                tunnels.pop(port).close()
            for port in wanted:
                if port not in tunnels:
                    dial = Dial(project=project, env=env, port=port)
                    tunnels[port] = Acceptor(_listen(dial), partial(self._forward, dial))
            return {port: tunnels[port].address[1] for port in wanted}

    def try_refresh(self, project: str, env: str) -> None:
        try:
            self.refresh(project, env)
        except Error as error:
            log.warning("no tunnels for %s: %s", env, error.message)

    def close(self) -> None:
        self._connection.close()  # A refresh that waits for an answer holds the lock.
        with self._lock:
            while self._open:
                for tunnel in self._open.popitem()[1].values():
                    tunnel.close()


def stable_port(project: str, env: str, port: int) -> int:
    """The same after every restart, so that an open browser tab goes on working."""
    return _STABLE_PORTS[zlib.crc32(f"{project}/{env}/{port}".encode()) % len(_STABLE_PORTS)]


def _listen(dial: Dial) -> socket.socket:
    with suppress(OSError):
        return socket.create_server((LOOPBACK, stable_port(dial.project, dial.env, dial.port)))
    try:
        return socket.create_server((LOOPBACK, 0))
    except OSError as error:
        raise Unavailable(
            f"no port on this machine is free for {dial.env}: {error.strerror}",
            hint="Stop some environments' processes.",
        ) from None
