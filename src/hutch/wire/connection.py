"""The side that makes calls."""

import itertools
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, Self

import msgspec

from hutch.core.streams import Progress, Stream
from hutch.errors import Disconnected, Error, InvalidInput, error_named
from hutch.util.threads import start_thread
from hutch.wire.cancellation import CancelScope, scope_for
from hutch.wire.channel import Channel
from hutch.wire.encoding import decode, encode
from hutch.wire.frames import CHUNK, LARGEST_FRAME, Envelope, Failure, Kind
from hutch.wire.messages.base import PROTOCOL, Reply, Request, reply_type
from hutch.wire.transport import Transport, frame


class Call(Channel, Generic[Reply]):
    """A call under way. Leaving its `with` block early cancels it."""

    def __init__(self, transport: Transport, number: int, reply: type[Reply]) -> None:
        super().__init__(transport, number)
        self._reply = reply
        self._answer: bytes | None = None
        self.progress: Progress | None = None
        """Receives the lines for a person who is waiting, however the call is read."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()
        self.close()

    def end(self) -> None:
        """Say that there is no more data to send."""
        self._writer.write(self.number, Kind.END)

    def cancel(self) -> None:
        """Ask the worker to give up. The call is still answered."""
        if not self.closed:
            self._writer.write(self.number, Kind.CANCEL)

    def receive(self, timeout: float | None = None) -> tuple[Stream, bytes] | None:
        while (piece := super().receive(timeout)) and piece[0] is Stream.PROGRESS and self.progress:
            self.progress(piece[1].decode(errors="replace"))
        return piece

    def result(self, progress: Progress | None = None) -> Reply:
        """Wait for the answer, passing over data that was not read."""
        self.progress = progress or self.progress
        for _ in self:
            pass
        if self._answer is None:
            raise Disconnected("the call ended without an answer")
        return decode(self._answer, self._reply)

    def deliver(self, kind: Kind, stream: int, payload: bytes) -> None:
        if kind is Kind.REPLY:
            self._answer, self.reply_flag = payload, stream
            super().deliver(Kind.END, 0, b"")
            self.close()
        elif kind is Kind.FAILURE:
            failure = msgspec.msgpack.decode(payload, type=Failure)
            self.close(error_named(failure.kind)(failure.message, hint=failure.hint))
        else:
            super().deliver(kind, stream, payload)


class UnreadCall(Call[Reply]):
    """A call that no thread reads yet. It calls `on_ready` once, when one should.

    That is when the call is over, has a line of progress, or has so much data that flow control
    may soon hold up the sender. The callback must not block.
    """

    def __init__(
        self,
        transport: Transport,
        number: int,
        reply: type[Reply],
        on_ready: "Callable[[UnreadCall[Reply]], object]",
    ) -> None:
        super().__init__(transport, number, reply)
        self._on_ready: Callable[[UnreadCall[Reply]], object] | None = on_ready

    @property
    def is_answered(self) -> bool:
        """Whether the reply is here, so that reading the call cannot wait or fail."""
        return self._answer is not None

    def deliver(self, kind: Kind, stream: int, payload: bytes) -> None:
        super().deliver(kind, stream, payload)
        if kind is Kind.DATA and (stream == Stream.PROGRESS or self._unread >= CHUNK):
            self._notify()

    def close(self, reason: Error | None = None) -> None:
        super().close(reason)
        self._notify()

    def _notify(self) -> None:
        callback, self._on_ready = self._on_ready, None
        if callback:
            callback(self)


class Connection:
    """Any number of threads may call at once."""

    def __init__(self, stream: socket.socket, peer: str = "the worker") -> None:
        self.peer = peer
        self.closed = False
        self._transport = Transport(stream)
        self._calls: dict[int, Call[Any]] = {}
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        self._reader = start_thread(self._read, name="hutch-connection")

    def call(self, request: Request[Reply], progress: Progress | None = None) -> Reply:
        with self.open(request) as call:
            return call.result(progress)

    def open(self, request: Request[Reply], data: bytes | None = None) -> Call[Reply]:
        """Start a call that carries data: all of it in `data`, or else to be sent later."""
        return self.forward(_envelope(request), reply_type(type(request)), data, scope_for(request))

    def open_nowait(
        self, request: Request[Reply], on_ready: Callable[[UnreadCall[Reply]], object]
    ) -> UnreadCall[Reply] | None:
        """Start a call that sends no data. None if the stream is busy or closed."""
        payload, reply = _payload(_envelope(request)), reply_type(type(request))
        with self._lock:
            if self.closed:
                return None
            call = UnreadCall(self._transport, next(self._numbers), reply, on_ready)
            self._calls[call.number] = call
            if self._transport.write_nowait(frame(call.number, Kind.CALL, payload)):
                return call
            del self._calls[call.number]
            return None

    def forward(
        self,
        envelope: Envelope,
        reply: type[Reply],
        data: bytes | None = None,
        scope: CancelScope | None = None,
    ) -> Call[Reply]:
        """Start a call that is encoded already."""
        payload = _payload(envelope)
        with self._lock:
            if self.closed:
                raise self._lost()
            call = Call(self._transport, next(self._numbers), reply)
            self._calls[call.number] = call
        opening = frame(call.number, Kind.CALL, payload)
        if data is not None and len(data) <= CHUNK:  # In one piece, it wakes the worker once.
            rest = frame(call.number, Kind.DATA, data) + frame(call.number, Kind.END)
            opening, data = opening + rest, None
        self._transport.write_packed(opening)
        if scope:
            scope.on_cancel(call.cancel)
            call.on_close(lambda: scope.forget(call.cancel))
        if data is not None:
            call.send(data)
            call.end()
        return call

    def close(self) -> None:
        self._transport.shutdown()

    def wait_closed(self, timeout: float) -> bool:
        self._reader.join(timeout)
        return self.closed

    def _read(self) -> None:
        with suppress(ValueError, msgspec.DecodeError):
            for number, kind, stream, payload in self._transport.frames():
                if call := self._calls.get(number):
                    call.deliver(kind, stream, payload)
                    if kind in (Kind.REPLY, Kind.FAILURE):
                        del self._calls[number]
        with self._lock:
            self.closed = True
        self._transport.close()
        for call in self._calls.values():
            call.close(self._lost())

    def _lost(self) -> Disconnected:
        return Disconnected(
            f"the connection to {self.peer} was lost",
            hint="Try again. `hutch log` shows whether a step was recorded.",
        )


def _envelope(request: Request[Any]) -> Envelope:
    try:
        body = msgspec.Raw(encode(request))
    except (TypeError, OverflowError, UnicodeEncodeError) as error:
        raise InvalidInput(f"an argument cannot be sent: {error}") from None
    return Envelope(PROTOCOL, type(request).__name__, body)


def _payload(envelope: Envelope) -> bytes:
    payload = msgspec.msgpack.encode(envelope)
    if len(payload) > LARGEST_FRAME:
        raise InvalidInput(f"the arguments are larger than {LARGEST_FRAME >> 20} MB")
    return payload
