"""One call's data, in both directions, with flow control."""

import io
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

from hutch.core.streams import Stream
from hutch.errors import Cancelled, Error
from hutch.wire.encoding import decode, encode
from hutch.wire.frames import CHUNK, HEADER, LARGEST_FRAME, WINDOW, Kind, ReplyFlag

T = TypeVar("T")


class FrameWriter(Protocol):
    def write(self, number: int, kind: Kind, payload: bytes = b"", stream: int = 0) -> None: ...


class Channel:
    """One thread may send while another receives."""

    def __init__(self, writer: FrameWriter, number: int) -> None:
        self.number = number
        self.reply_flag: int = ReplyFlag.NONE
        """Set by the side that answers, and sent with its reply."""
        self._writer = writer
        self._changed = threading.Condition()
        self._inbox: deque[tuple[Stream, bytes]] = deque()
        self._credit = WINDOW
        self._unread = 0
        self._consumed = 0
        self._ended = False
        self._closed: Error | None = None
        self._close_callbacks: list[Callable[[], object]] = []

    def send(self, data: bytes, stream: Stream = Stream.DATA) -> None:
        """Waits while the reader is behind. Raises once the call is over."""
        size = CHUNK if stream in (Stream.DATA, Stream.STDERR) else LARGEST_FRAME
        for start in range(0, len(data), size):
            piece = data[start : start + size]
            with self._changed:
                self._changed.wait_for(lambda: self._credit > 0 or self._closed)
                if self._closed:
                    raise self._closed
                self._credit -= len(piece) + HEADER.size
            self._writer.write(self.number, Kind.DATA, piece, stream)

    def send_item(self, item: object) -> None:
        self.send(encode(item), Stream.ITEM)

    def receive(self, timeout: float | None = None) -> tuple[Stream, bytes] | None:
        """The next piece, or None after the last. Raises if the sender broke off."""
        with self._changed:
            ready = self._changed.wait_for(
                lambda: self._inbox or self._ended or self._closed, timeout
            )
            if not ready:
                raise TimeoutError
            if not self._inbox:
                if self._closed and not self._ended:
                    raise self._closed
                return None
            piece = self._inbox.popleft()
            self._consumed += len(piece[1]) + HEADER.size
            if self._consumed < WINDOW // 4 or self._ended or self._closed:
                return piece
            consumed, self._consumed = self._consumed, 0
            self._unread -= consumed
        self._writer.write(self.number, Kind.CREDIT, consumed.to_bytes(4))
        return piece

    def __iter__(self) -> Iterator[tuple[Stream, bytes]]:
        return iter(self.receive, None)

    def chunks(self) -> Iterator[bytes]:
        return (data for stream, data in self if stream is Stream.DATA)

    def items(self, kind: type[T]) -> Iterator[T]:
        return (decode(data, kind) for stream, data in self if stream is Stream.ITEM)

    def reader(self) -> io.BufferedReader:
        """The incoming DATA as a file."""
        return io.BufferedReader(_File(self), CHUNK)

    def writer(self) -> io.BufferedWriter:
        """The outgoing DATA as a file. Closing it flushes it, and does not end the call."""
        return io.BufferedWriter(_File(self), CHUNK)

    @property
    def closed(self) -> bool:
        return self._closed is not None

    def on_close(self, callback: Callable[[], object]) -> None:
        """Call back when the call is over, for whatever reason. The callback must not block."""
        with self._changed:
            if not self._closed:
                self._close_callbacks.append(callback)
                return
        callback()

    def wait_closed(self, timeout: float | None = None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self.closed, timeout)

    def deliver(self, kind: Kind, stream: int, payload: bytes) -> None:
        """Take a frame from the peer. Raises ValueError if the peer breaks the protocol."""
        with self._changed:
            if kind is Kind.DATA:
                if self._unread >= WINDOW:
                    raise ValueError("data beyond the window")
                self._unread += len(payload) + HEADER.size
                self._inbox.append((Stream(stream), payload))
            elif kind is Kind.CREDIT:
                self._credit += int.from_bytes(payload[:4])
            elif kind is Kind.END:
                self._ended = True
            self._changed.notify_all()

    def close(self, reason: Error | None = None) -> None:
        with self._changed:
            self._closed = self._closed or reason or Cancelled("the call was given up")
            callbacks, self._close_callbacks = self._close_callbacks, []
            self._changed.notify_all()
        for callback in callbacks:
            callback()


class _File(io.RawIOBase):
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._chunks = channel.chunks()
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count] = self._rest[:count]
        self._rest = self._rest[count:]
        return count

    def write(self, data: Any) -> int:
        self._channel.send(bytes(data))
        return len(data)
