"""Masking a bound secret where a server sends it back in the body of a response."""

from collections.abc import Callable, Iterable, Iterator

from hutch.core.scrubbing import Scrubber

MIN_ECHOED_BYTES = 8
"""A shorter value would be found in responses by chance."""


def without_echoes(
    chunks: Iterable[bytes], secrets: Iterable[bytes], note: Callable[[str], None]
) -> Iterator[bytes]:
    """The length stays, so that the headers remain true."""

    def mask(found: bytes) -> bytes:
        note("A response held a bound secret, so Hutch replaced each byte of it with *.")
        return b"*" * len(found)

    scrubber = Scrubber([it for it in secrets if len(it) >= MIN_ECHOED_BYTES], mask=mask)
    yield from filter(None, map(scrubber.feed, chunks))
    if rest := scrubber.flush():
        yield rest
