"""Applying an agent's network rules to connections that the user's machine makes for it."""

import socket

from hutch.client.host.proxies import user_proxies
from hutch.core.config import Network
from hutch.core.network.addresses import (
    Address,
    Scope,
    as_address,
    endpoint,
    is_internal_name,
    scope_of,
)
from hutch.core.network.policy import Policy, ResolvedAddress
from hutch.core.network.rules import parse_host
from hutch.errors import Refused
from hutch.util.addresses import is_own


def look_up(host: str) -> list[ResolvedAddress]:
    """Empty if the name does not resolve. Whoever connects reports that, or has a proxy."""
    try:
        found = socket.getaddrinfo(host.encode(), None, type=socket.SOCK_STREAM)
    except OSError:
        return []
    addresses = filter(None, dict.fromkeys(as_address(str(each[4][0])) for each in found))
    return [
        ResolvedAddress(each, scope_of(each) is Scope.PUBLIC and is_own(each)) for each in addresses
    ]


def look_up_for_proxy(host: str) -> list[ResolvedAddress]:
    """As `look_up`, but an internal name that a proxy might resolve counts as private."""
    found = look_up(host)
    if not found and is_internal_name(host) and user_proxies()[0]:
        return [ResolvedAddress(None)]
    return found


def check_destination(network: Network, host: str, port: int) -> list[Address]:
    """Raises unless an environment with these rules could send any request there.

    Returns the addresses that were checked. A second lookup could give others.
    """
    policy, host = Policy(network), parse_host(host)
    reason = policy.refusal(host, port)
    found = [] if reason else look_up_for_proxy(host)
    candidates: list[ResolvedAddress | None] = [*found]
    for each in candidates or [None]:
        reason = reason or policy.refusal(host, port, each)
        if not reason and policy.has_request_rules(host, port, each):
            reason = "only some requests may go there"
    if reason:
        raise Refused(
            f"the network rules refuse {endpoint(host, port)}: {reason}",
            hint="The user can add it with `hutch allow`, or to `network.allow` in the config.",
        )
    return [each.address for each in found if each.address]
