"""Finding secrets in bytes, and masking them in a stream wherever its chunks are split."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import accumulate

from hutch.core.secret_forms import forms_of

MASK = b"***"

MIN_DISTINCT_BYTES = 4
"""A shorter value, such as `1`, is in most files and names, and says nothing by being there."""

_WRAPPING = b" \r\n"
_MIN_HELD = 4
"""Of a part or an encoding. Holding back each first letter would stall a terminal's echo."""
_CONTEXT_BYTES = 16

_Span = tuple[int, int]


class SecretFinder:
    """Finds secrets in any of their forms."""

    def __init__(self, secrets: Iterable[bytes]) -> None:
        forms = [forms_of(each) for each in secrets if each]
        self._whole = set[bytes]().union(*(each.whole for each in forms))
        self._derived = set[bytes]().union(*(each.derived for each in forms))
        self._wrapped = set[bytes]().union(*(each.wrapped for each in forms))
        self._plain = self._whole | self._derived

    def __bool__(self) -> bool:
        return bool(self._whole)

    def is_in(self, data: bytes) -> bool:
        if any(each in data for each in self._plain):
            return True
        joined = data.translate(None, _WRAPPING) if self._wrapped else b""
        return any(each in joined for each in self._wrapped)

    def is_in_chunks(self, chunks: Iterable[bytes]) -> bool:
        return any(self.is_in(window) for _, window in self.windows(chunks))

    def windows(self, chunks: Iterable[bytes]) -> Iterator[tuple[bytes, bytes]]:
        """Each chunk, and the bytes in which to look for a secret that ends in it."""
        overlap, window = 2 * max(map(len, self._plain | self._wrapped), default=1), b""
        for chunk in chunks:
            window = window[-overlap:] + chunk
            yield chunk, window

    def forms_in(self, data: bytes) -> set[bytes]:
        return {data[first:end] for first, end in self.spans(_Window(data), 0)}

    def scrub(self, data: bytes) -> bytes:
        return self.replace(data, _mask)

    def replace(self, data: bytes, replacement: Callable[[bytes], bytes]) -> bytes:
        spans = self.spans(_Window(data), 0)
        return _masked(data, spans, 0, len(data), replacement) if spans else data

    def scrub_text(self, text: str) -> str:
        if not self:
            return text
        return self.scrub(text.encode(errors="backslashreplace")).decode(errors="replace")

    def spans(self, window: "_Window", start: int) -> list[_Span]:
        """Where the secrets are from `start` on, in order and without overlaps."""
        found = [*_find(window.data, self._whole, start), *_find(window.data, self._derived, 0)]
        if self._wrapped:
            for first, end in _find(window.joined, self._wrapped, 0):
                found.append((window.position(first), window.position(end - 1) + 1))
        spans: list[_Span] = []
        for first, end in sorted(each for each in found if each[1] > start):
            if spans and first < spans[-1][1]:
                spans[-1] = spans[-1][0], max(end, spans[-1][1])
            else:
                spans.append((max(first, start), end))
        return spans

    def partial_start(self, window: "_Window", start: int) -> int:
        """The start of the longest suffix that more data could turn into a secret."""
        data = window.data
        earliest = min(_partial(data, self._whole, 1), _partial(data, self._derived, _MIN_HELD))
        if (at := _partial(window.joined, self._wrapped, _MIN_HELD)) < len(window.joined):
            earliest = min(earliest, window.position(at))
        return max(earliest, start)


@lru_cache(maxsize=64)
def finder_of(secrets: tuple[bytes, ...]) -> SecretFinder:
    """For free text: it finds values of any length."""
    return SecretFinder(secrets)


def distinct_finder(secrets: Iterable[bytes]) -> SecretFinder:
    """For files and names, where a very short value would be found by chance."""
    return finder_of(tuple(each for each in secrets if len(each) >= MIN_DISTINCT_BYTES))


def adds_secret(secrets: Iterable[bytes], new: bytes, read_old: Callable[[], bytes]) -> bool:
    """Whether a file holds a secret that its earlier version did not hold already."""
    held = [finder for each in secrets if (finder := distinct_finder([each])).is_in(new)]
    old = read_old() if held else b""
    return not all(finder.is_in(old) for finder in held)


class Scrubber:
    """Buffers only a suffix that could be the start of a secret."""

    def __init__(
        self, secrets: Iterable[bytes], *, mask: Callable[[bytes], bytes] | None = None
    ) -> None:
        self._finder = finder_of(tuple(secrets))
        self._mask = mask or _mask
        self._context = self._pending = b""

    def feed(self, data: bytes) -> bytes:
        return self._advance(data, is_last=False) if self._finder else data

    def flush(self) -> bytes:
        clean = self._advance(b"", is_last=True) if self._pending else b""
        self._context = b""
        return clean

    def _advance(self, data: bytes, *, is_last: bool) -> bytes:
        # The context has been sent. It shows a form whose first few bytes were not held back.
        start, window = len(self._context), _Window(self._context + self._pending + data)
        data, spans = window.data, self._finder.spans(window, start)
        cut = len(data) if is_last else self._finder.partial_start(window, start)
        while spans and spans[-1][1] > cut:
            cut = min(cut, spans.pop()[0])
        self._context, self._pending = data[max(cut - _CONTEXT_BYTES, 0) : cut], data[cut:]
        return _masked(data, spans, start, cut, self._mask)


class _Window:
    """Bytes, and the same without the spaces and newlines that wrap base64 and hex."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    @cached_property
    def joined(self) -> bytes:
        return self.data.translate(None, _WRAPPING)

    def position(self, joined_position: int) -> int:
        starts, joined_starts = self._runs
        index = bisect_right(joined_starts, joined_position) - 1
        return starts[index] + joined_position - joined_starts[index]

    @cached_property
    def _runs(self) -> tuple[list[int], list[int]]:
        runs = [each.span() for each in re.finditer(b"[^%b]+" % _WRAPPING, self.data)]
        return [first for first, _ in runs], [0, *accumulate(end - first for first, end in runs)]


def _find(data: bytes, forms: Iterable[bytes], start: int) -> Iterator[_Span]:
    for form in forms:
        end = start
        while (at := data.find(form, end)) >= 0:
            yield at, (end := at + len(form))


def _partial(data: bytes, forms: Iterable[bytes], shortest: int) -> int:
    earliest = len(data)
    for form in forms:
        head = form[:shortest]
        at = data.find(head, max(0, len(data) - len(form) + 1))
        while 0 <= at < earliest and not form.startswith(data[at:]):
            at = data.find(head, at + 1)
        if 0 <= at < earliest:
            earliest = at
    return earliest


def _masked(
    data: bytes, spans: list[_Span], start: int, end: int, mask: Callable[[bytes], bytes]
) -> bytes:
    pieces: list[bytes] = []
    for first, last in spans:
        pieces += data[start:first], mask(data[first:last])
        start = last
    return b"".join([*pieces, data[start:end]])


def _mask(secret: bytes) -> bytes:
    """A list of arguments keeps its length."""
    return b"\0".join([MASK] * (secret.count(0) + 1))
