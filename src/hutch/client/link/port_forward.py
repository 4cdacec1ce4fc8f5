"""Carrying one connection between the user's loopback and a port inside."""

import fcntl
import os
import socket
import struct
from contextlib import suppress

from hutch.errors import Error
from hutch.util.threads import in_thread
from hutch.wire.connection import Call, Connection
from hutch.wire.frames import CHUNK
from hutch.wire.messages.commands import Dial
from hutch.wire.messages.network import HandOver

_RESET = struct.pack("ii", 1, 0)
_PIPE_SIZE = 1 << 20


def carry(connection: Connection, dial: Dial, client: socket.socket, *, nearby: bool) -> None:
    """With a worker `nearby`, on this machine, the bytes never leave the kernel."""
    with client:
        try:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            (_directly if nearby else _over_the_stream)(connection, dial, client)
        except (Error, OSError):
            with suppress(OSError):  # An orderly end would pass for a whole answer.
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)
        with suppress(OSError):
            client.shutdown(socket.SHUT_RD)


def _over_the_stream(connection: Connection, dial: Dial, client: socket.socket) -> None:
    with connection.open(dial) as call:
        in_thread(_send_inward, client, call)
        for data in call.chunks():
            client.sendall(data)


def _send_inward(client: socket.socket, call: Call[None]) -> None:
    try:
        while data := client.recv(CHUNK):
            call.send(data)
        call.end()
    except (Error, OSError):
        call.cancel()


def _directly(connection: Connection, dial: Dial, client: socket.socket) -> None:
    def inward() -> None:
        try:
            _splice(client, inside)
        except OSError:
            with suppress(OSError):
                inside.shutdown(socket.SHUT_RDWR)

    with _socket_from_inside(connection, dial) as inside:
        sender = in_thread(inward)
        try:
            _splice(inside, client)
        except OSError:
            for end, how in ((inside, socket.SHUT_RDWR), (client, socket.SHUT_RD)):
                with suppress(OSError):
                    end.shutdown(how)
            raise
        finally:
            sender.join()


def _socket_from_inside(connection: Connection, dial: Dial) -> socket.socket:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
        line.bind("")  # The kernel picks a name, to which anyone could send: hence the token.
        line.setblocking(False)
        token = os.urandom(16)
        place = {"project": dial.project, "env": dial.env}
        connection.call(HandOver(**place, port=dial.port, address=line.getsockname(), token=token))
        while True:
            message, descriptors, _, _ = socket.recv_fds(line, len(token), 1)
            if message == token and descriptors:
                inside = socket.socket(fileno=descriptors[0])
                inside.setblocking(True)
                inside.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return inside
            for descriptor in descriptors:
                os.close(descriptor)


def _splice(source: socket.socket, target: socket.socket) -> None:
    """Until the source has no more, which the target is then told."""
    outlet, inlet = os.pipe()
    try:
        grown = False
        while count := os.splice(source.fileno(), inlet, _PIPE_SIZE):
            # A user's pipes share a budget, so only one that carries much gets a large one.
            if count >= 1 << 15 and not grown:
                grown = True
                with suppress(OSError):
                    fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
            while count:
                count -= os.splice(outlet, target.fileno(), count)
        target.shutdown(socket.SHUT_WR)
    finally:
        os.close(outlet)
        os.close(inlet)
