"""The hosts that an environment was refused, and that the user could still allow."""

from msgspec import Struct

from hutch.core.network.addresses import canonical_host, endpoint
from hutch.core.network.policy import DENIED, Policy
from hutch.sdk.environment import Environment


class RefusedHost(Struct, frozen=True):
    rule: str
    """For `allow`. It covers this one host, whatever name the environment asked for."""
    reason: str
    step: int | None
    """The last step that tried. None if it is still under way."""


def refused_hosts(env: Environment) -> list[RefusedHost]:
    """Newest first. Hosts that have been allowed since, or that a rule denies, are left out."""
    policy, found = Policy(env.inspect().config.network), dict[str, RefusedHost]()
    for step, attempt in env.network_log():
        host, reason = attempt.host, attempt.reason or ""
        if attempt.allowed or DENIED in reason or "*" in host or canonical_host(host) != host:
            continue
        if not any(r.covers(host, attempt.port or None) and not r.is_http for r in policy.allow):
            rule = endpoint(host, attempt.port) if attempt.port else host
            found.pop(rule, None)
            found[rule] = RefusedHost(rule, reason, step)
    return list(reversed(found.values()))
