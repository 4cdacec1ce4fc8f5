"""Connecting to addresses that were checked, and telling this machine's own from others."""

import errno
import socket
from contextlib import suppress
from pathlib import Path

from hutch.core.network.addresses import Address, as_address
from hutch.util.http_connect import CONNECT_SECONDS
from hutch.util.relay import set_nodelay

_NEXT_ADDRESS_SECONDS = 3
_NOT_OWN_ERRORS = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT, errno.ENETUNREACH, errno.EHOSTUNREACH)


def connect_to_any(addresses: list[Address], port: int) -> socket.socket:
    """Try the addresses in order. If all fail, raises the last one's error."""
    for address in addresses[:-1]:
        with suppress(OSError):
            return _connect(address, port, _NEXT_ADDRESS_SECONDS)
    return _connect(addresses[-1], port, CONNECT_SECONDS)


def _connect(address: Address, port: int, seconds: float) -> socket.socket:
    stream = socket.socket(_family(address))
    try:
        stream.settimeout(seconds)
        stream.connect((str(address), port))
    except OSError:
        stream.close()
        raise
    stream.settimeout(None)
    return set_nodelay(stream)


def is_own(address: Address) -> bool:
    """Whether the address belongs to this machine. Neither probe sends a packet."""
    try:
        with socket.socket(_family(address), socket.SOCK_DGRAM) as probe:
            probe.bind((str(address), 0))
        binds_any = Path(f"/proc/sys/net/ipv{address.version}/ip_nonlocal_bind")
        if not binds_any.exists() or binds_any.read_text() == "0\n":
            return True
        with socket.socket(_family(address), socket.SOCK_DGRAM) as probe:
            probe.connect((str(address), 9))
            return as_address(probe.getsockname()[0]) == address
    except OSError as error:
        if error.errno not in _NOT_OWN_ERRORS:
            raise
        return False


def _family(address: Address) -> socket.AddressFamily:
    return socket.AF_INET if address.version == 4 else socket.AF_INET6
