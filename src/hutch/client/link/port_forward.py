"""Forwarding one connection from the user's loopback to a port inside an environment."""

import os
import socket
from contextlib import suppress

from hutch.errors import Error
from hutch.util.relay import copy_from_socket, copy_to_socket, relay, reset_on_close, set_nodelay
from hutch.util.threads import start_thread
from hutch.wire.connection import Call, Connection
from hutch.wire.messages.commands import Dial
from hutch.wire.messages.network import PassSocket


def forward(connection: Connection, dial: Dial, client: socket.socket, *, is_local: bool) -> None:
    """A local worker passes its socket to the link, so the bytes need not go over the wire."""
    with client:
        try:
            set_nodelay(client)
            if is_local:
                with _receive_socket(connection, dial) as inside:
                    relay(client, inside)
            else:
                with connection.open(dial) as call:
                    start_thread(_send_to_worker, client, call)
                    copy_to_socket(call.chunks(), client)
        except (Error, OSError):
            reset_on_close(client)  # An orderly end would look like a complete response.
        with suppress(OSError):  # Wakes the thread that is still reading.
            client.shutdown(socket.SHUT_RD)


def _send_to_worker(client: socket.socket, call: Call[None]) -> None:
    try:
        copy_from_socket(client, call.send)
        call.end()
    except (Error, OSError):
        call.cancel()


def _receive_socket(connection: Connection, dial: Dial) -> socket.socket:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as receiver:
        receiver.bind("")  # The kernel picks a name, to which anyone could send: hence the token.
        receiver.setblocking(False)
        token, address = os.urandom(16), receiver.getsockname()
        connection.call(
            PassSocket(
                project=dial.project, env=dial.env, port=dial.port, address=address, token=token
            )
        )
        while True:
            message, descriptors, _, _ = socket.recv_fds(receiver, len(token), 1)
            if message == token and descriptors:
                inside = socket.socket(fileno=descriptors[0])
                inside.setblocking(True)
                return set_nodelay(inside)
            for descriptor in descriptors:
                os.close(descriptor)
