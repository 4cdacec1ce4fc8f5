import socket
import threading
from queue import SimpleQueue

import msgspec
import pytest

from hutch.client.link.multiplexer import Multiplexer
from hutch.errors import Disconnected
from hutch.wire.connection import Connection
from hutch.wire.frames import HEADER, Envelope, Kind
from hutch.wire.server import serve


@pytest.fixture
def multiplexer():
    """In front of a worker that knows the calls `echo`, `flood` and `wait`."""
    events = SimpleQueue()

    def answer(envelope, channel):
        events.put(envelope.name)
        if envelope.name == "echo":
            return b"".join(channel.chunks())
        if envelope.name == "flood":
            channel.send(bytes(1 << 21))
            events.put("flooded")
        channel.wait_closed()
        events.put("cancelled")
        return b""

    ours, theirs = socket.socketpair()
    threading.Thread(target=serve, args=(theirs, answer), daemon=True).start()
    multiplexer = Multiplexer(ours)
    multiplexer.events = events
    yield multiplexer
    multiplexer.close()


def envelope(name):
    return Envelope(1, name, msgspec.Raw(b"\xc0"))


def test_calls_with_the_same_number_stay_apart(multiplexer):
    calls = [
        Connection(multiplexer.new_stream()).forward(envelope("echo"), bytes) for _ in range(3)
    ]

    for number, call in enumerate(calls):
        call.send(bytes([number]) * 3_000_000)
    for call in calls:
        call.end()

    assert [set(call.result()) for call in calls] == [{0}, {1}, {2}]


def test_a_client_that_leaves_cancels_its_calls(multiplexer):
    client = Connection(multiplexer.new_stream())
    client.forward(envelope("wait"), bytes)
    assert multiplexer.events.get(timeout=60) == "wait"

    client.close()

    assert multiplexer.events.get(timeout=60) == "cancelled"


def test_a_client_that_stops_reading_holds_up_nobody(multiplexer):
    with multiplexer.new_stream() as asleep:
        request = msgspec.msgpack.encode(envelope("flood"))
        asleep.sendall(HEADER.pack(len(request), 1, Kind.CALL, 0) + request)
        assert [multiplexer.events.get(timeout=60) for _ in range(2)] == ["flood", "flooded"]

        with Connection(multiplexer.new_stream()).forward(envelope("echo"), bytes) as call:
            call.send(b"awake")
            call.end()
            assert call.result() == b"awake"


def test_the_end_of_the_stream_reaches_every_client(multiplexer):
    call = Connection(multiplexer.new_stream()).forward(envelope("wait"), bytes)

    multiplexer.close()

    with pytest.raises(Disconnected):
        call.result()
    assert multiplexer.new_stream().recv(1) == b""
