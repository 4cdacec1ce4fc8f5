"""Applying an agent's network rules to connections that the user's machine makes for it."""

import socket

from hutch.core.config import Network
from hutch.core.network.addresses import as_address, endpoint
from hutch.core.network.policy import Policy, ResolvedAddress
from hutch.core.network.rules import parse_host
from hutch.errors import Refused


def check_destination(network: Network, host: str, port: int) -> None:
    """Raises unless an environment with these rules could send any request there."""
    policy, host = Policy(network), parse_host(host)
    reason = policy.refusal(host, port)
    if not reason:
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except OSError:
            found = []  # Whoever connects reports that, or has a proxy.
        addresses = filter(None, (as_address(str(each[4][0])) for each in found))
        resolved: list[ResolvedAddress | None] = [ResolvedAddress(address) for address in addresses]
        for each in resolved or [None]:
            reason = reason or policy.refusal(host, port, each)
            if not reason and policy.has_request_rules(host, port, each):
                reason = "only some requests may go there"
    if reason:
        raise Refused(
            f"the network rules refuse {endpoint(host, port)}: {reason}",
            hint="The user can add it with `hutch allow`, or to `network.allow` in the config.",
        )
