"""/var/run/docker.sock. The worker holds it, starts the engine when it is used, and relays."""

import itertools
import socket
from collections.abc import Callable

import msgspec

from hutch.errors import Error
from hutch.util.relay import relay
from hutch.worker.gateway.connection import Connection
from hutch.worker.gateway.environment_gateway import EnvironmentGateway
from hutch.worker.system.mounts import PRIVATE

_REQUEST_SECONDS = 2
_numbers = itertools.count()


class ApiSocket:
    def __init__(self, gateway: EnvironmentGateway, connect: Callable[[], socket.socket]) -> None:
        """`connect` reaches the engine, or raises an `Error` that the client is to see."""
        self.path = PRIVATE / f"docker-{next(_numbers)}.sock"
        self._connect = connect
        self._note = gateway.policy.activity.note
        self._clients: set[Connection] = set()
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(self.path))
        self.path.chmod(0o666)  # Any user inside can become root anyway.
        self._listener.listen(128)
        self._listener.setblocking(False)
        self._stop_serving = gateway.serve(self._listener, self._serve)

    @property
    def has_clients(self) -> bool:
        return bool(self._clients)

    def close(self) -> None:
        self._stop_serving()
        self._listener.close()
        self.path.unlink(missing_ok=True)

    def _serve(self, connection: Connection) -> None:
        self._clients.add(connection)
        try:
            relay(connection.inside, connection.own(self._connect()))
        except Error as error:
            text = f"Docker's engine did not start: {error.message}. {error.hint or ''}".rstrip()
            self._note(text)
            _refuse(connection.inside, text)
        finally:
            self._clients.discard(connection)


def _refuse(client: socket.socket, text: str) -> None:
    """In the API's form of an error, which clients print."""
    body = msgspec.json.encode({"message": text})
    client.settimeout(_REQUEST_SECONDS)
    client.recv(1 << 16)
    client.sendall(
        b"HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\n"
        b"Connection: close\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
    )
