"""The kinds of upstream proxy, and which hosts a proxy is not used for."""

from contextlib import suppress
from ipaddress import ip_network

from hutch.core.network.addresses import as_address

DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
UNUSABLE = "unusable:"
"""Followed by a reason, this stands for a proxy through which every connection fails."""


def is_exempt(host: str, no_proxy: str) -> bool:
    """Match `no_proxy` as curl does: a name covers its subdomains, and CIDR ranges work."""
    address = as_address(host)
    for entry in no_proxy.lower().replace(",", " ").split():
        if entry == "*" or (not address and f".{host}".endswith("." + entry.lstrip("*."))):
            return True
        with suppress(ValueError):
            if address and address in ip_network(entry, strict=False):
                return True
    return False
