"""Masking a bound secret where a server sends it back in the body of a response."""

import re
from collections.abc import Iterable, Iterator

from hutch.core.scrubbing import Scrubber
from hutch.worker.gateway.http import header

MIN_ECHOED_BYTES = 8
"""A shorter value would be found in responses by chance."""

_BINARY = re.compile(
    rb"(?i)(audio|font|image|video)/"
    rb"|application/(octet-stream|pdf|wasm|x-git-|(x-)?(g?zip|tar|xz|zstd)|vnd\.\S*(layer|rootfs))"
)


def may_echo(headers: Iterable[tuple[bytes, bytes]]) -> bool:
    """Downloads are left alone: a mask would damage them, and they are copied by the kernel."""
    return not _BINARY.match(header(headers, b"content-type"))


def without_echoes(chunks: Iterable[bytes], secrets: Iterable[bytes]) -> Iterator[bytes]:
    """The length stays, so that the headers remain true."""
    scrubber = Scrubber([it for it in secrets if len(it) >= MIN_ECHOED_BYTES], keep_length=True)
    yield from filter(None, map(scrubber.feed, chunks))
    if rest := scrubber.flush():
        yield rest
