import socket
import threading
from queue import SimpleQueue

import pytest

from hutch.errors import Disconnected, Error, NotFound
from hutch.util.threads import start_thread
from hutch.wire.connection import Connection
from hutch.wire.frames import CHUNK, HEADER, LARGEST_FRAME, WINDOW, Kind
from hutch.wire.messages.base import Request
from hutch.wire.server import serve


class Ask(Request[int], frozen=True):
    pass


@pytest.fixture
def connect():
    connections = []

    def connect(answer):
        ours, theirs = socket.socketpair()
        threading.Thread(target=serve, args=(theirs, answer), daemon=True).start()
        connections.append(Connection(ours))
        return connections[-1]

    yield connect
    for connection in connections:
        connection.close()


def test_data_larger_than_the_window_arrives_whole(connect):
    connection = connect(lambda _, channel: len(channel.reader().read()))
    with connection.open(Ask()) as call:
        call.send(bytes(5 * WINDOW))
        call.end()
        assert call.result() == 5 * WINDOW


def test_a_reader_that_stalls_holds_up_its_own_call_only(connect):
    sent = []

    def answer(_, channel):
        while channel.number == 1:
            channel.send(bytes(1 << 16))
            sent.append(1 << 16)
        return 7

    connection = connect(answer)
    with connection.open(Ask()):
        assert [connection.call(Ask()) for _ in range(50)] == [7] * 50
        assert sum(sent) <= WINDOW


def test_an_error_crosses_with_its_kind_and_hint(connect):
    def answer(*_):
        raise NotFound("no such thing", hint="Look again.")

    with pytest.raises(NotFound) as caught:
        connect(answer).call(Ask())
    assert (caught.value.message, caught.value.hint) == ("no such thing", "Look again.")


def test_a_bug_is_an_error_and_the_connection_lives(connect):
    connection = connect(lambda _, channel: 6 // (channel.number - 1))
    with pytest.raises(Error, match="unexpected failure: ZeroDivisionError"):
        connection.call(Ask())
    assert connection.call(Ask()) == 6


def test_an_answer_too_large_for_a_frame_is_refused(connect):
    connection = connect(lambda _, channel: bytes(LARGEST_FRAME) if channel.number == 1 else 2)
    with pytest.raises(Error, match="larger than 64 MB"):
        connection.call(Ask())
    assert connection.call(Ask()) == 2


@pytest.mark.parametrize("size", [0, CHUNK, CHUNK + 1, 3 * WINDOW])
def test_data_given_with_the_call_arrives_whole(connect, size):
    with connect(lambda _, channel: len(channel.reader().read())).open(Ask(), bytes(size)) as call:
        assert call.result() == size


def test_a_cancelled_call_is_still_answered(connect):
    with connect(lambda _, channel: int(channel.wait_closed(30))).open(Ask()) as call:
        call.cancel()
        assert call.result() == 1


def test_a_reply_of_the_wrong_type_is_refused(connect):
    with pytest.raises(Error, match="malformed"):
        connect(lambda *_: "text").call(Ask())


@pytest.mark.parametrize(
    "noise",
    [
        b"Welcome to the server\n",
        HEADER.pack(1 << 31, 1, Kind.REPLY, 0),
        HEADER.pack(1, 1, Kind.FAILURE, 0) + b"\xc1",
        (HEADER.pack(WINDOW, 1, Kind.DATA, 0) + bytes(WINDOW)) * 2,
    ],
    ids=["banner", "huge", "garbled", "past the window"],
)
def test_a_peer_that_breaks_the_protocol_is_dropped(noise):
    ours, theirs = socket.socketpair()
    with theirs, Connection(ours).open(Ask()) as call:
        theirs.sendall(noise)
        assert call.wait_closed(30)
        with pytest.raises(Disconnected):
            call.result()


class Large(Request[int], frozen=True):
    data: bytes


def test_opening_without_waiting_keeps_frames_whole_and_in_order():
    ours, theirs = socket.socketpair()
    connection, ready = Connection(ours), SimpleQueue()
    # Nothing reads yet, so the request fits only in part, and the stream stays busy.
    call = connection.open_nowait(Large(bytes(WINDOW)), ready.put)
    assert connection.open_nowait(Ask(), ready.put) is None

    start_thread(serve, theirs, lambda envelope, _: len(envelope.body))
    assert connection.call(Ask()) < WINDOW
    assert ready.get(timeout=60) is call and call.is_answered and call.result() > WINDOW
    connection.close()
    assert connection.wait_closed(60)
    assert connection.open_nowait(Ask(), ready.put) is None and ready.empty()
