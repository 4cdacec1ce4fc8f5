"""Matching the server's answers to requests, to tell Hutch's own from the client's."""

import re
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hutch.worker.gateway.postgres.protocol import Malformed, message

ANSWERS = b"123CEGNTZ"
"""The kinds of the server's messages that `Pipeline.receive` needs."""

OWN_NAME = b"hutch_guard\0"

# The message that ends the answer to Parse, Bind, Close, Query and Sync.
_LAST_ANSWER = {b"P": b"1", b"B": b"2", b"C": b"3", b"Q": b"Z", b"S": b"Z"}
_COPY_END = (b"c", b"f")
_POSITION = re.compile(rb"(?<=\0P)[0-9]+(?=\0)")
_MAX_UNANSWERED = 1_000_000


class Insertion(NamedTuple):
    """Text that Hutch put into the client's SQL."""

    at: int
    text: str


class _Request(NamedTuple):
    kind: bytes
    is_own: bool = False
    insertions: Sequence[Insertion] = ()
    on_answer: Callable[[bool], None] | None = None


class Pipeline:
    def __init__(self) -> None:
        self.batch = 0
        """How many Syncs and queries were sent. An error skips the rest of its batch."""
        self.is_unsure = False
        """The server answers a Sync that was sent during a copy only if the copy has failed by
        then, so from such a failure on an answer may be taken for that of another request."""
        self._has_sync_in_copy = False
        self._unanswered: deque[_Request] = deque()
        self._is_in_batch = False
        self._is_answering = False
        self._is_copying = False
        self._is_skipping = False

    def send(self, kind: bytes, body: bytes) -> bytes:
        self.expect(kind)
        return message(kind, body)

    def own(self, *messages: tuple[bytes, bytes]) -> bytes:
        for kind, _ in messages:
            self.expect(kind, is_own=True)
        return b"".join(message(kind, body) for kind, body in messages)

    def before_query(self) -> bytes:
        """Its answer tells the query's own error from one that makes the server skip the query."""
        return self.own((b"C", b"S" + OWN_NAME)) if self._is_in_batch else b""

    def expect(
        self,
        kind: bytes,
        *,
        is_own: bool = False,
        insertions: Sequence[Insertion] = (),
        on_answer: Callable[[bool], None] | None = None,
    ) -> None:
        """Note a message on its way to the server. `on_answer` learns whether it succeeded."""
        if kind not in _COPY_END:
            self._is_in_batch = kind not in (b"S", b"Q")
            self.batch += not self._is_in_batch
        self._has_sync_in_copy |= kind == b"S" and self._is_copying
        if kind in (b"D", b"E") or (kind == b"S" and self._is_copying):
            return
        self._is_copying = False
        if len(self._unanswered) >= _MAX_UNANSWERED:
            raise Malformed("too many messages wait for an answer")
        self._unanswered.append(_Request(kind, is_own, insertions, on_answer))

    def receive(self, kind: bytes, body: bytes) -> bytes:
        """What the client gets of a message from the server."""
        is_hidden = False
        if kind in b"123Z":
            is_hidden = self._answered(kind).is_own
            self._is_answering = is_hidden and kind == b"2"
        elif kind == b"T":
            is_hidden = self._is_answering = body.startswith(b"\0\1" + OWN_NAME)
        elif kind == b"C":
            is_hidden, self._is_answering = self._is_answering, False
            self._has_sync_in_copy = False
        elif kind == b"G":
            self._start_copy()
        elif kind in b"EN":
            if kind == b"E":
                self.is_unsure |= self._has_sync_in_copy
                self._is_copying = False
                self._is_skipping = self._running().kind != b"Q"
            body = _POSITION.sub(self._original_position, body)
        return b"" if is_hidden else message(kind, body)

    def _answered(self, answer: bytes) -> _Request:
        """After an error outside a query, the server skips all requests until the next Sync."""
        is_skipping, self._is_skipping = self._is_skipping, False
        while self._unanswered:
            request = self._unanswered.popleft()
            is_match = _LAST_ANSWER.get(request.kind) == answer
            is_match &= not (is_skipping and request.kind == b"Q")
            if request.on_answer:
                request.on_answer(is_match)
            if is_match:
                return request
        return _Request(b"")

    def _start_copy(self) -> None:
        """The server ignores each Sync until the client ends the copy."""
        kept = []
        while self._unanswered and self._unanswered[0].kind not in _COPY_END:
            if (request := self._unanswered.popleft()).kind != b"S":
                kept.append(request)
            else:
                self._has_sync_in_copy = True
        if self._unanswered:
            self._unanswered.popleft()
        else:
            self._is_copying = True
        self._unanswered.extendleft(reversed(kept))

    def _running(self) -> _Request:
        return next((it for it in self._unanswered if it.kind not in _COPY_END), _Request(b""))

    def _original_position(self, found: re.Match[bytes]) -> bytes:
        position = int(found[0])
        for at, text in self._running().insertions:
            if position > at:
                position = max(position - len(text), at + 1)
        return b"%d" % position
