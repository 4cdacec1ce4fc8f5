"""Building allow lists: from rules that the user adds, or from the hosts that were reached."""

from collections.abc import Iterable

from msgspec.structs import replace

from hutch.core.config import Network
from hutch.core.network.addresses import MACHINE, canonical_host, endpoint
from hutch.core.network.policy import Policy
from hutch.core.network.rules import parse_rule
from hutch.core.records import NetworkAttempt
from hutch.errors import Refused


def widened(network: Network, rules: Iterable[str]) -> Network:
    """Add allow rules. If the network was off, it then allows only these."""
    added = [parse_rule(each) for each in rules]
    for rule in added:
        for denial in map(parse_rule, network.deny):
            if denial.includes(rule):
                raise Refused(
                    f"{rule.text} is denied by the rule {denial.text}, and deny wins",
                    hint="Take that rule out of `network.deny`, and create a new environment.",
                )
    if network.mode == "off":
        network = replace(network, mode="allow", allow=())
    texts = [rule.text for rule in added]
    return replace(
        network,
        allow=tuple(dict.fromkeys([*network.allow, *texts])),
        untrusted=tuple(each for each in network.untrusted if each.strip() not in texts),
    )


def locked(network: Network, attempts: Iterable[NetworkAttempt]) -> list[str]:
    """Rules for the hosts that were reached. None is wider than the rule that allowed it."""
    policy = Policy(network)
    reached = {
        (host, each.port)
        for each in attempts
        if each.allowed and not each.reason and (host := canonical_host(each.host))
    }
    rules: set[str] = set()
    for host, port in reached:
        if policy.refusal(host, port) and (network.mode != "open" or host == MACHINE):
            continue  # A model's endpoint, which was reached only through a model credential.
        covering = [rule for rule in policy.allow if rule.covers(host, port)]
        if covering and all(rule.is_http for rule in covering):
            rules.update(rule.text for rule in covering)
        else:
            rules.add(endpoint(host, port))
        # The name may resolve to an address that needs a rule of its own.
        local = (rule for rule in policy.allow if rule.addresses and rule.is_local)
        rules.update(
            rule.text for rule in local if port in rule.ports and not rule.covers(host, port)
        )
    return sorted(rules)
