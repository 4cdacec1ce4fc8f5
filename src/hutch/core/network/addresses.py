"""Canonical host names, and whether an address is public, private or local."""

import re
from enum import Enum
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

Address = IPv4Address | IPv6Address
Range = IPv4Network | IPv6Network

MACHINE = "host.hutch.internal"
"""The worker's machine, as seen from inside, where `localhost` is the environment itself."""

WEB_PORTS = (80, 443)

_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
# Resolvers read `127.1`, `0x7f.1` and `2130706433` as addresses, so these are not names.
_NUMERIC = re.compile(r"(?:.*\.)?(?:[0-9]+|0x[0-9a-f]*)")
_INTERNAL_NAME = re.compile(r"[^.*]+|.*\.(local|internal|intranet|lan|home|corp|home\.arpa)")
_NAT64 = ip_network("64:ff9b::/96")
# Clouds serve credentials on the last three, although they are not link-local.
_LOCAL = tuple(
    ip_network(each)
    for each in (
        *("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "::/96", "fe80::/10"),
        *("100.100.100.200/32", "168.63.129.16/32", "fd00:ec2::/32"),
    )
)


class Scope(Enum):
    PUBLIC = "public"
    PRIVATE = "private"
    LOCAL = "local"
    """Loopback, link-local, or a cloud's metadata service."""


@lru_cache(1024)
def as_address(host: str) -> Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    if isinstance(address, IPv6Address):
        return address.ipv4_mapped or IPv6Address(int(address))  # Without its zone.
    return address


@lru_cache(1024)
def canonical_host(text: str) -> str | None:
    """The canonical form of a name or an address. None if it is neither."""
    if address := as_address(text[1:-1] if text[:1] + text[-1:] == "[]" else text):
        return str(address)
    try:
        name = (text if text.isascii() else text.encode("idna").decode()).lower().removesuffix(".")
    except UnicodeError:
        return None
    is_name = len(name) <= 253 and _NAME.fullmatch(name) and not _NUMERIC.fullmatch(name)
    return name if is_name else None


def is_loopback(host: str) -> bool:
    if address := as_address(host):
        return address.is_loopback or address.is_unspecified
    return host == "localhost" or host.endswith(".localhost")


def is_internal_name(name: str) -> bool:
    """Whether the public DNS cannot have it: it has one label, or an ending for private use."""
    return bool(_INTERNAL_NAME.fullmatch(name))


def unwrap_ipv4(address: Address) -> Address:
    """The IPv4 address inside a NAT64, mapped or 6to4 address; else the address itself."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(int(address) & 0xFFFFFFFF)
    return address.ipv4_mapped or address.sixtofour or address


@lru_cache(1024)
def scope_of(address: Address) -> Scope:
    address = unwrap_ipv4(address)
    if any(address in each for each in _LOCAL):
        return Scope.LOCAL
    site_local = isinstance(address, IPv6Address) and address.is_site_local
    is_public = address.is_global and not (address.is_multicast or site_local)
    return Scope.PUBLIC if is_public else Scope.PRIVATE


def endpoint(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
