import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from hutch.util.relay import copy_from_socket, copy_to_socket, relay, reset_on_close
from hutch.util.threads import start_thread

TIMEOUT = 60


def connected_pair():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        near = socket.create_connection(listener.getsockname(), TIMEOUT)
        far = listener.accept()[0]
    far.settimeout(TIMEOUT)
    return near, far


def receive_all(stream):
    received = bytearray()
    copy_from_socket(stream, received.extend)
    return received


@pytest.fixture(params=["splice", "no splice"])
def relayed(request, monkeypatch):
    """A client, a server, and the thread that relays between them. macOS has no `os.splice`."""
    if request.param == "no splice":
        monkeypatch.delattr(os, "splice", raising=False)
    (client, one), (other, server) = connected_pair(), connected_pair()

    def run():
        with one, other:
            relay(one, other)

    with client, server:
        yield client, server, start_thread(run)


@pytest.mark.parametrize("size", [0, 1, 8 << 20])
def test_the_response_arrives_after_the_client_half_closes(relayed, size):
    client, server, thread = relayed
    data = os.urandom(size)

    with ThreadPoolExecutor() as pool:
        pool.submit(copy_to_socket, [data], client)
        assert receive_all(server) == data
        pool.submit(copy_to_socket, [data, b"done"], server)
        assert receive_all(client) == data + b"done"

    thread.join(TIMEOUT)
    assert not thread.is_alive()


def test_a_reset_is_not_passed_on_as_an_orderly_end(relayed):
    client, server, _ = relayed
    server.sendall(b"half")
    assert client.recv(4) == b"half"

    reset_on_close(server)
    server.close()

    with pytest.raises(ConnectionResetError):
        client.recv(1)


def test_it_ends_when_a_client_leaves_an_echo_server_blocked(relayed):
    client, server, thread = relayed

    def echo():
        with suppress(OSError):
            copy_from_socket(server, server.sendall)

    server.settimeout(None)
    start_thread(echo)
    client.settimeout(0.5)
    with suppress(TimeoutError):
        while True:  # Until every buffer in both directions is full.
            client.sendall(bytes(1 << 20))
    client.close()

    thread.join(TIMEOUT)
    assert not thread.is_alive()
