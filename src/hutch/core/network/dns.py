"""The part of DNS that the gateway speaks: one question, answered with at most one address."""

import struct
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from hutch.core.network.addresses import as_address, canonical_host

NO_ERROR, SERVER_FAILURE, NO_SUCH_NAME = 0, 2, 3

_HEADER = 12
_A_IN = b"\0\1\0\1"
_AAAA_IN = b"\0\x1c\0\1"
_TTL = 60


class Question(NamedTuple):
    name: str | None
    """None if it is not a valid host name."""
    wants_address: bool
    packet: bytes
    """The query, up to the end of its question section."""

    @property
    def wants_ipv6_address(self) -> bool:
        return self.packet.endswith(_AAAA_IN)

    def reply(self, code: int, address: IPv4Address | IPv6Address | None = None) -> bytes:
        is_reply, recursion_available, recursion_desired = 0x8000, 0x80, 0x100
        flags = is_reply | recursion_available | (self.packet[2] << 8 & recursion_desired) | code
        header = self.packet[:2] + struct.pack("!5H", flags, 1, bool(address), 0, 0)
        if not address:
            return header + self.packet[_HEADER:]
        # The record's name is a pointer to the question's.
        kind = _A_IN if address.version == 4 else _AAAA_IN
        record = struct.pack("!H4sIH", 0xC000 | _HEADER, kind, _TTL, len(address.packed))
        return header + self.packet[_HEADER:] + record + address.packed


def read_question(packet: bytes) -> Question | None:
    """None for a reply, another operation, or anything malformed."""
    if len(packet) <= _HEADER or packet[2] & 0xF8 or packet[4:6] != b"\0\1":
        return None
    labels, at = [], _HEADER
    while size := packet[at]:
        labels.append(packet[at + 1 : at + 1 + size])
        at += 1 + size
        if size > 63 or at >= min(len(packet), _HEADER + 255):
            return None
    if len(kind := packet[at + 1 : at + 5]) < 4:
        return None
    name = canonical_host(b".".join(labels).decode("ascii", "replace"))
    return Question(None if name and as_address(name) else name, kind == _A_IN, packet[: at + 5])
