"""Deciding whether a host or a request is allowed. `worker.gateway.host_filter` enforces it."""

from collections.abc import Iterable
from dataclasses import dataclass

from hutch.core.config import Network
from hutch.core.network import paths
from hutch.core.network.addresses import MACHINE, Address, Scope, as_address, endpoint, scope_of
from hutch.core.network.rules import HttpRequest, Rule, parse_host, parse_rule

OFF = "the network is off"
UNLISTED = "no rule allows it"
DENIED = "it is denied by the rule"


@dataclass(frozen=True)
class ResolvedAddress:
    """An address that a host resolves to, and what the worker knows about it."""

    address: Address | None
    """None is the address of an internal name, which only the user's proxy can resolve."""
    is_own: bool = False
    """It is one of the machine's addresses."""
    is_mirror: bool = False
    """The host is one of the user's package mirrors, on the port in question."""

    @property
    def scope(self) -> Scope:
        scope = scope_of(self.address) if self.address else Scope.PRIVATE
        return Scope.PRIVATE if self.is_own and scope is Scope.PUBLIC else scope


class Policy:
    """Every `host` must be in the form that `canonical_host` gives."""

    def __init__(self, network: Network, budgeted: Iterable[str] = ()) -> None:
        """`budgeted` are the rules for hosts whose requests have a budget."""
        self.mode = network.mode
        self.allow = [parse_rule(each) for each in network.allow]
        self.deny = [parse_rule(each) for each in network.deny]
        self.budgeted = [parse_rule(each) for each in budgeted]
        self.static_hosts = {parse_host(name): parse_host(to) for name, to in network.hosts.items()}
        self.static_hosts.setdefault(MACHINE, "127.0.0.1")
        self._untrusted = {each.strip() for each in network.untrusted}

    @property
    def checks_claimed_hosts(self) -> bool:
        """Whether a false Host header or SNI could get past a rule."""
        return self.mode != "open" or bool(self.allow or self.deny or self.budgeted)

    @property
    def restricts_names(self) -> bool:
        """Whether some public name is refused or counted."""
        return self.mode != "open" or bool(self.deny or self.budgeted)

    def refusal(
        self,
        host: str,
        port: int | None,
        address: Address | ResolvedAddress | None = None,
        request: HttpRequest | None = None,
    ) -> str | None:
        """The reason for refusing, or None if it is allowed.

        An argument that is None is assumed to be acceptable. Call this without an address first,
        since a name that is refused must not be looked up.
        """
        resolved = self._resolved(host, address)
        return self.denial(host, port, resolved, request) or self._not_allowed(
            self.allow, host, port, resolved, request
        )

    def denial(
        self,
        host: str,
        port: int | None,
        resolved: ResolvedAddress | None,
        request: HttpRequest | None = None,
    ) -> str | None:
        """As `refusal`, but by the deny rules alone."""
        for rule in self._deny_rules(host, port, resolved):
            if request and rule.matches_loosely(request):
                if rule.path and not paths.is_unambiguous(request.path):
                    return f"its path is ambiguous, so {DENIED} {rule.text}"
                return f"{DENIED} {rule.text}"
            if not rule.is_http and (port is not None or len(rule.ports) == 65535):
                return f"{DENIED} {rule.text}"
        return None

    def has_request_rules(self, host: str, port: int, resolved: ResolvedAddress | None) -> bool:
        """Whether the answer depends on the method or the path."""
        resolved = self._resolved(host, resolved)
        plain = (rule for rule in self.allow if not rule.is_http)
        return bool(
            self._deny_rules(host, port, resolved)
            or self._not_allowed(plain, host, port, resolved, None)
        )

    def host_mismatch(self, host: str, port: int, claimed: str | None) -> str | None:
        """Why a connection to `host` may not ask for `claimed` in its Host header or SNI."""
        if claimed == host:
            return None
        restricted = self.deny + self.budgeted
        if claimed and as_address(host) and not any(r.covers(claimed, port) for r in restricted):
            return None  # An address is allowed with all the sites that it serves.
        return f"it asked for {claimed or 'an unreadable name'} on a connection to {host}"

    def rules_to_allow(self, host: str, port: int, resolved: ResolvedAddress | None) -> list[str]:
        """The rules that would let this connection through."""
        rules = [endpoint(host, port)]
        if (
            resolved
            and not resolved.is_mirror
            and resolved.scope is Scope.LOCAL
            and not self.static_address(host)
        ):
            rules.append(endpoint(str(resolved.address), port))
        return rules

    def _resolved(
        self, host: str, given: Address | ResolvedAddress | None
    ) -> ResolvedAddress | None:
        given = given or self.static_address(host)
        return (
            given if given is None or isinstance(given, ResolvedAddress) else ResolvedAddress(given)
        )

    def static_address(self, host: str) -> Address | None:
        """The address that is known without asking DNS."""
        return as_address(self.static_hosts.get(host, host))

    def _deny_rules(
        self, host: str, port: int | None, resolved: ResolvedAddress | None
    ) -> list[Rule]:
        names = [host]
        if as_address(host):
            names += [name for name, to in self.static_hosts.items() if to == host]
        address = resolved.address if resolved else None
        return [rule for rule in self.deny if any(rule.covers(n, port, address) for n in names)]

    def _not_allowed(
        self,
        allow: Iterable[Rule],
        host: str,
        port: int | None,
        resolved: ResolvedAddress | None,
        request: HttpRequest | None,
    ) -> str | None:
        if self.mode == "off":
            return OFF
        matching = [rule for rule in allow if not request or rule.matches_strictly(request)]
        if not any(rule.covers(host, port, self.static_address(host)) for rule in matching):
            if self.mode == "allow":
                return UNLISTED
            if as_address(host) and any(rule.name for rule in self.deny + self.budgeted):
                return (
                    "an address could be that of a restricted name, so it needs a rule of its own"
                )
        if resolved is None or resolved.scope is Scope.PUBLIC or resolved.is_mirror:
            return None
        if any(self._allows_non_public(rule, host, port, resolved) for rule in matching):
            return None
        if resolved.address is None:
            return "it is a name on a private network, so it needs an exact rule"
        if resolved.scope is Scope.PRIVATE and any(
            rule.name == host and rule.covers(host, port) for rule in matching
        ):
            return (
                f"it leads to the private address {resolved.address}, so the project's rule "
                "needs `hutch trust` before an environment is created"
            )
        return f"{resolved.address} is not on the public internet, so it needs an exact rule"

    def _allows_non_public(
        self, rule: Rule, host: str, port: int | None, resolved: ResolvedAddress
    ) -> bool:
        """Whether a rule is exact enough to reach what is not public."""
        if not rule.covers(host, port, resolved.address):
            return False
        if rule.addresses is None:
            # Whoever owns a name can point it at 127.0.0.1, so only the user may do that.
            is_trusted = resolved.scope is Scope.PRIVATE and rule.text not in self._untrusted
            return rule.name == host and (is_trusted or host in self.static_hosts)
        return rule.is_local or rule.addresses.num_addresses == 1
