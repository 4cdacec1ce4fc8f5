"""Output of any length in bounded memory."""


def dropped_marker(count: int) -> str:
    """The line that stands where `count` bytes were cut from an output."""
    return f"[... {count:,} bytes dropped ...]"


class HeadAndTail:
    """Keeps the first and the last bytes of a stream, `limit` in all."""

    def __init__(self, limit: int) -> None:
        self.total = 0
        self._head_size, self._half = limit - limit // 2, limit // 2
        self._head = bytearray()
        self._tail = bytearray()

    def write(self, data: bytes) -> None:
        self.total += len(data)
        room = self._head_size - len(self._head)
        self._head += data[:room]
        self._tail += data[max(room, len(data) - self._half) :]
        del self._tail[: max(0, len(self._tail) - self._half)]

    @property
    def dropped(self) -> int:
        return self.total - len(self._head) - len(self._tail)

    def getvalue(self) -> bytes:
        gap = f"\n{dropped_marker(self.dropped)}\n".encode() if self.dropped else b""
        return bytes(self._head + gap + self._tail)

    def text(self) -> str:
        return self.getvalue().decode(errors="replace")
