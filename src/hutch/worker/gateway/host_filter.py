"""Where a host or a request is allowed or refused, by the rules of `core.network.policy`."""

import socket
from dataclasses import replace

from hutch.core.network.addresses import is_internal_name, is_loopback
from hutch.core.network.policy import DENIED, ResolvedAddress
from hutch.core.network.rules import HttpRequest
from hutch.errors import OverBudget, Refused
from hutch.worker.gateway.destination import Destination


class HostFilter:
    """The checks for one connection. A check that fails records why, and raises `Refused`."""

    def __init__(self, destination: Destination) -> None:
        self.destination = destination
        self._policy = destination.policy
        self._host, self._port = destination.host, destination.port
        self._is_only_a_mirror = False

    def check_host(self) -> None:
        """Check the name, and only then look it up and check its addresses."""
        destination = self.destination
        if not self._policy.network.static_address(self._host) and (reason := self._refusal(None)):
            raise self.refuse(reason)
        try:
            found = destination.upstream.resolve(destination.real_host, self._port)
        except socket.gaierror as error:
            if not destination.proxy("https") or is_loopback(self._host):
                raise destination.unreachable(error) from None
            if not is_internal_name(destination.real_host):
                return  # Behind a proxy, public names often do not resolve.
            found = [destination.upstream.unresolved(destination.real_host, self._port)]
        destination.allowed_addresses = [address for address in found if not self._refusal(address)]
        if not destination.allowed_addresses:
            raise self.refuse(self._refusal(found[0]) or "", address=found[0])
        self._is_only_a_mirror = any(
            each.is_mirror and self._refusal(replace(each, is_mirror=False)) for each in found
        )

    @property
    def checks_claimed_hosts(self) -> bool:
        return self._is_only_a_mirror or self._policy.network.checks_claimed_hosts

    @property
    def may_hide_claimed_host(self) -> bool:
        """Whether a request that names any site there would be allowed, so need not be read."""
        rules = self._policy.network
        return not self._is_only_a_mirror and (
            not rules.restricts_names or rules.static_address(self._host) is not None
        )

    @property
    def has_request_rules(self) -> bool:
        rules, addresses = self._policy.network, self.destination.allowed_addresses
        return any(rules.has_request_rules(self._host, self._port, each) for each in addresses)

    @property
    def has_request_budget(self) -> bool:
        return any(rule.covers(self._host, self._port) for rule in self._policy.network.budgeted)

    def check_request(self, request: HttpRequest) -> None:
        rules = self._policy.network
        decide = rules.denial if self.destination.credential_for(request) else rules.refusal
        for address in self.destination.allowed_addresses:
            if reason := decide(self._host, self._port, address, request):
                raise self.refuse(reason, request, address)

    def check_claimed_host(
        self, claimed: str | None, request: HttpRequest | None = None, *, strictly: bool = False
    ) -> None:
        """Refuse domain fronting. `claimed` is the name in a Host header or in SNI."""
        rules = self._policy.network
        if self._is_only_a_mirror and claimed != self._host:
            name = claimed or "an unreadable name"
            raise self.refuse(f"it asked a package mirror for {name}", request, final=True)
        if (strictly or rules.checks_claimed_hosts) and (
            reason := rules.host_mismatch(self._host, self._port, claimed)
        ):
            raise self.refuse(reason, request, final=True)

    def charge(self, request: HttpRequest | None = None) -> None:
        """Charge the request budget, and record that the connection or request was allowed."""
        rules = [
            rule.text
            for rule in self._policy.network.budgeted
            if rule.covers(self._host, self._port)
            and (not request or rule.matches_loosely(request))
        ]
        try:
            if rules:
                self._policy.budget.charge_request(rules)
        except OverBudget as error:
            self.record_budget_refusal(error, request)
            raise
        self.destination.record_attempt(True, request)

    def record_budget_refusal(self, error: Refused, request: HttpRequest | None) -> None:
        """For a request that is over the budget, or that cannot be metered."""
        destination = self.destination
        destination.record_attempt(False, request, error.message)
        self._policy.activity.note(
            f"Refused {destination}: {error.message}. {error.hint or ''}".strip()
        )
        self._policy.status.set("over budget" if isinstance(error, OverBudget) else "blocked")

    def refuse(
        self,
        reason: str,
        request: HttpRequest | None = None,
        address: ResolvedAddress | None = None,
        *,
        final: bool = False,
    ) -> Refused:
        """Record a refusal and return its error. `final` means that `hutch allow` cannot help."""
        destination, policy = self.destination, self._policy
        what = (
            f"{request.method[:20]} {destination}{request.path[:100]}"
            if request
            else str(destination)
        )
        hint = None
        if not final and DENIED not in reason:
            rules = " ".join(policy.network.rules_to_allow(self._host, self._port, address))
            hint = f"The user can allow it with `hutch allow {policy.name} {rules}`."
            policy.status.after_refusal()
        destination.record_attempt(False, request, reason)
        policy.activity.note(f"Refused {what}: {reason}. {hint or ''}".strip())
        return Refused(f"Hutch refused {what}: {reason}", hint=hint)

    def _refusal(self, address: ResolvedAddress | None) -> str | None:
        """A model's endpoint needs no allow rule, but deny rules still apply to it."""
        rules = self._policy.network
        decide = rules.denial if self.destination.credential else rules.refusal
        return decide(self._host, self._port, address)
