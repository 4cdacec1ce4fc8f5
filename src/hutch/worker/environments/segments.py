"""A file of JSON lines, one for each step, whose older lines are set aside in segments.

A segment never changes, so forks share it through a hard link, and most readers need only the tail.
It is named after its last step, and counts only if the tail begins after that step. So replacing
the tail is the one act that changes what the log holds, and a crash leaves only files to ignore.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import msgspec

from hutch.util.files import write_atomically
from hutch.worker.system.disk import is_syncing
from hutch.worker.system.linux import descriptor, write_all

_SEGMENT_BYTES = 32 << 10


class Numbered(Protocol):
    @property
    def step(self) -> int: ...


T = TypeVar("T")
Line = TypeVar("Line", bound=Numbered)


class SegmentedLog(Generic[Line]):
    """The caller makes one change at a time. Reading is safe beside any of them."""

    def __init__(self, tail: Path, decoder: "msgspec.json.Decoder[Line]") -> None:
        self._tail = tail
        self._decoder = decoder
        self._rewriting = threading.Lock()

    def read(self) -> list[Line]:
        with self._rewriting:
            return list(self.newest_first())[::-1]

    def gather(self, pick: Callable[[Line], Iterable[T]], seen: set[object] | None) -> set[T]:
        """What `pick` finds in any line. Segments that are `seen` in other logs are left out."""
        with self._rewriting:
            tail = self._decode(self._tail.read_bytes())
            paths = {_identity(path): path for _, path in self._segments(tail)}
            unseen = (path for identity, path in paths.items() if identity not in (seen or ()))
            older = (line for path in unseen for line in self._decode(path.read_bytes()))
            found = {each for line in chain(older, tail) for each in pick(line)}
        if seen is not None:
            seen.update(paths)
        return found

    def newest_first(self, having: bytes = b"") -> Iterator[Line]:
        """Of a segment that is not `having` these bytes, only the last line is decoded.

        Nothing may rewrite the log meanwhile.
        """
        yield from reversed(tail := self._decode(self._tail.read_bytes()))
        for _, path in reversed(self._segments(tail)):
            data = path.read_bytes()
            start = 0 if having in data else data.rfind(b"\n", 0, -1) + 1
            yield from reversed(self._decode(data[start:]))

    def find(self, step: int) -> Line | None:
        with self._rewriting:
            return next((each for each in self._around(step)[1] if each.step == step), None)

    def append(self, line: Line) -> None:
        data = msgspec.json.encode(line) + b"\n"
        with descriptor(os.open(self._tail, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)) as file:
            size = os.fstat(file).st_size
            if size > _SEGMENT_BYTES and self._start_tail(data):
                return
            if size and os.pread(file, 1, size - 1) != b"\n":
                data = b"\n" + data
            try:
                write_all(file, data)
            except OSError:
                os.ftruncate(file, size)
                raise

    def rewrite(self, lines: Iterable[Line]) -> None:
        with self._rewriting:
            write_atomically(self._tail, msgspec.json.Encoder().encode_lines(lines := list(lines)))
            for _, path in self._stored():
                path.unlink()
        self.split()

    def split(self) -> None:
        """Move most of a long tail into segments, if there is room."""
        with self._rewriting, suppress(OSError):
            if (status := self._tail.stat()).st_size <= 2 * _SEGMENT_BYTES:
                return
            if not (tail := self._decode(self._tail.read_bytes())):
                return
            self._remove_ignored(tail)
            data = bytearray()
            for line in tail:
                data += msgspec.json.encode(line) + b"\n"
                if len(data) > _SEGMENT_BYTES and line is not tail[-1]:
                    write_atomically(self._segment(line.step), bytes(data), durably=is_syncing())
                    data.clear()
            write_atomically(self._tail, bytes(data))
            # Recovery compares this time with the last step's.
            os.utime(self._tail, ns=(status.st_atime_ns, status.st_mtime_ns))

    def continue_from(self, other: "SegmentedLog[Line]", last: Line) -> None:
        """Begin with the other's lines before `last`, and then that one."""
        with other._rewriting:
            shared, rest = other._around(last.step)
            for step, path in shared:
                os.link(path, self._segment(step))
        lines = [*(each for each in rest if each.step < last.step), last]
        write_atomically(self._tail, msgspec.json.Encoder().encode_lines(lines))

    def _around(self, step: int) -> tuple[list[tuple[int, Path]], list[Line]]:
        """The segments that end before a step, and the lines of the file that follows them."""
        segments = self._segments(tail := self._decode(self._tail.read_bytes()))
        earlier = [each for each in segments if each[0] < step]
        later = segments[len(earlier) :]
        return earlier, self._decode(later[0][1].read_bytes()) if later else tail

    def _start_tail(self, data: bytes) -> bool:
        """Make a segment of the tail. Returns False if there is no room, or no line, for that."""
        with suppress(OSError):
            if tail := self._decode(self._tail.read_bytes()):
                self._remove_ignored(tail)
                os.link(self._tail, self._segment(tail[-1].step))
                write_atomically(self._tail, data)
                return True
        return False

    def _remove_ignored(self, tail: list[Line]) -> None:
        for step, path in self._stored():
            if step >= tail[0].step:
                path.unlink()

    def _segments(self, tail: list[Line]) -> list[tuple[int, Path]]:
        return [each for each in self._stored() if not tail or each[0] < tail[0].step]

    def _stored(self) -> list[tuple[int, Path]]:
        start, end = f"{self._tail.stem}-", self._tail.suffix
        names = (name for name in os.listdir(self._tail.parent) if name.startswith(start))
        steps = (name.removeprefix(start).removesuffix(end) for name in names)
        numbers = sorted(int(step) for step in steps if step.isdecimal())
        return [(step, self._segment(step)) for step in numbers]

    def _segment(self, last_step: int) -> Path:
        return self._tail.with_name(f"{self._tail.stem}-{last_step}{self._tail.suffix}")

    def _decode(self, data: bytes) -> list[Line]:
        """Without any line that a crash cut short."""
        try:
            return self._decoder.decode_lines(data[: data.rfind(b"\n") + 1])
        except msgspec.DecodeError:
            lines = []
            for text in data.splitlines():
                with suppress(msgspec.DecodeError):
                    lines.append(self._decoder.decode(text))
            return lines


def _identity(segment: Path) -> object:
    status = segment.stat()
    return status.st_ino, status.st_mtime_ns, segment.name
