"""The frames of the wire protocol."""

import struct
from enum import IntEnum

from msgspec import Raw, Struct

from hutch.core.version import VERSION

HEADER = struct.Struct("!IIBB")
"""Payload length, call number, kind, stream."""

LARGEST_FRAME = 64 << 20
CHUNK = 256 << 10
WINDOW = 2 << 20
"""Bytes of one call that may be on their way before the reader grants more."""


class Kind(IntEnum):
    CALL = 1
    DATA = 2
    END = 3
    """The caller has no more data."""
    CREDIT = 4
    CANCEL = 5
    REPLY = 6
    FAILURE = 7


class ReplyFlag(IntEnum):
    """Sent in the stream field of a reply's header."""

    NONE = 0
    NO_NOTICES = 1
    """The call's environment has no notice for its agent, so the client need not ask."""


class Envelope(Struct, array_like=True):
    protocol: int
    name: str
    body: Raw
    version: str = VERSION


class Failure(Struct):
    kind: str
    message: str
    hint: str | None = None
