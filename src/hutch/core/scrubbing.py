"""Masking secrets in a stream, wherever its chunks are split."""

import re
from collections.abc import Iterable

MASK = b"***"


class Scrubber:
    """Buffers only a suffix that could be the start of a secret."""

    def __init__(self, secrets: Iterable[bytes]) -> None:
        variants = {form for each in secrets if each for form in _variants(each)}
        self._secrets = sorted(variants, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets)))
        self._pending = b""

    def feed(self, data: bytes) -> bytes:
        if not self._secrets:
            return data
        data = self._pending + data
        clean: list[bytes] = []
        done, partial = 0, self._partial_match_start(data, 0)
        if any(each in data for each in self._secrets):  # Far quicker than the pattern.
            while (found := self._pattern.search(data, done)) and found.start() < partial:
                clean += data[done : found.start()], MASK
                done = found.end()
                if done > partial:
                    partial = self._partial_match_start(data, done)
        self._pending = data[partial:]
        return b"".join([*clean, data[done:partial]])

    def flush(self) -> bytes:
        pending, self._pending = self._pending, b""
        return self._pattern.sub(MASK, pending) if pending else b""

    def _partial_match_start(self, data: bytes, start: int) -> int:
        """The start of the longest suffix that more data could turn into a secret."""
        earliest = len(data)
        for secret in self._secrets:
            at = data.find(secret[0], max(start, len(data) - len(secret) + 1), earliest)
            while at >= 0 and not secret.startswith(data[at:]):
                at = data.find(secret[0], at + 1, earliest)
            if at >= 0:
                earliest = at
        return earliest


def scrub_text(text: str, secrets: Iterable[bytes]) -> str:
    scrubber = Scrubber(secrets)
    clean = scrubber.feed(text.encode(errors="backslashreplace")) + scrubber.flush()
    return clean.decode(errors="replace")


def _variants(secret: bytes) -> set[bytes]:
    # A terminal turns each newline into two characters.
    return {secret, secret.replace(b"\n", b"\r\n")}
