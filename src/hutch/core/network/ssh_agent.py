"""The part of the SSH agent protocol that forwarding needs."""

from typing import IO

FAILURE = bytes([5])

_LIST_KEYS, _SIGN = 11, 13
_MAX_MESSAGE = 256 << 10


def is_harmless(request: bytes) -> bool:
    """Only listing keys and signing. Others change keys, lock the agent or load a library."""
    return request[:1] in (bytes([_LIST_KEYS]), bytes([_SIGN]))


def framed(message: bytes) -> bytes:
    return len(message).to_bytes(4) + message


def read_message(source: IO[bytes]) -> bytes:
    """Empty at the end of the stream, and for a malformed message."""
    size = int.from_bytes(source.read(4))
    message = source.read(size) if size <= _MAX_MESSAGE else b""
    return message if len(message) == size else b""
