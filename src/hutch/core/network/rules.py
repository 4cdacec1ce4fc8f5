"""One entry of an allow or deny list: `[METHOD[,METHOD] ]HOST[:PORT[-PORT]][/PATH]`."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from ipaddress import ip_network
from typing import NamedTuple

from hutch.core.network import paths
from hutch.core.network.addresses import (
    MACHINE,
    Address,
    Range,
    Scope,
    as_address,
    canonical_host,
    is_loopback,
    scope_of,
    unwrap_ipv4,
)
from hutch.errors import InvalidInput

ANY_PORT = range(1, 65536)

_FORM = re.compile(
    r"""(?:(?P<methods>[A-Za-z-]+(?:,[A-Za-z-]+)*|\*)\ +)?
        (?P<host> \[[^\]\s]+\] | [0-9.]+/[0-9]+(?=$|[:/])
                | [0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*(?:/[0-9]+)?$ | [^\s:/]+ )
        (?::(?P<first>[0-9]{1,5})(?:-(?P<last>[0-9]{1,5}))?)?
        (?P<path>/[!-~]*)?""",
    re.VERBOSE,
)
_METHODS = """GET HEAD POST PUT PATCH DELETE OPTIONS QUERY
PROPFIND PROPPATCH MKCOL COPY MOVE LOCK UNLOCK REPORT SEARCH PURGE"""
_EXAMPLES = (
    "Rules look like example.com, *.example.com, example.com:8443, 10.1.0.0/16 "
    'or "GET example.com/v1/*".'
)


class HttpRequest(NamedTuple):
    method: str
    path: str
    """As it was sent, without the query."""


@dataclass(frozen=True)
class Rule:
    text: str
    name: str | None
    """A host name, `*.name` or `*`. A rule has a name or addresses."""
    addresses: Range | None
    ports: range = ANY_PORT
    methods: frozenset[str] = frozenset()
    path: str | None = None
    allows_plain_http: bool = False
    """For a secret's binding: the secret may be sent without TLS."""

    @property
    def is_http(self) -> bool:
        return bool(self.methods or self.path)

    @property
    def is_local(self) -> bool:
        """Whether it names the user's machine or a private network."""
        if self.addresses is None:
            return self.name == MACHINE or is_loopback(self.name or "")
        ends = (self.addresses.network_address, self.addresses.broadcast_address)
        return all(scope_of(each) is not Scope.PUBLIC for each in ends) and (
            self.addresses.prefixlen >= 7
        )

    def covers(self, host: str, port: int | None, address: Address | None = None) -> bool:
        """Whether it matches the host and port, ignoring method and path. None is any port."""
        if port is not None and port not in self.ports:
            return False
        if self.addresses is None:
            return self._covers_name(host)
        address = address or as_address(host)
        return address is not None and (
            address in self.addresses or unwrap_ipv4(address) in self.addresses
        )

    def matches_strictly(self, request: HttpRequest) -> bool:
        return (not self.methods or request.method in self.methods) and (
            not self.path
            or (
                paths.is_unambiguous(request.path)
                and paths.matches_strictly(self.path, request.path)
            )
        )

    def matches_loosely(self, request: HttpRequest) -> bool:
        return (not self.methods or request.method.upper() in self.methods) and (
            not self.path
            or not paths.is_unambiguous(request.path)
            or paths.matches_loosely(self.path, request.path)
        )

    def includes(self, other: "Rule") -> bool:
        """Whether it matches everything that `other` matches."""
        if self.addresses is None:
            has_hosts = self._covers_name(other.name) if other.name else self.name == "*"
        else:
            theirs = other.addresses
            has_hosts = theirs is not None and all(theirs[n] in self.addresses for n in (0, -1))
        return (
            has_hosts
            and (self.is_local or not other.is_local)
            and other.ports[0] in self.ports
            and other.ports[-1] in self.ports
            and (not self.methods or frozenset() < other.methods <= self.methods)
            and (not self.path or paths.matches_strictly(self.path, other.path or "/*"))
        )

    def _covers_name(self, host: str) -> bool:
        name = self.name or ""
        return host.endswith(name[1:]) if name.startswith("*") else host == name


@lru_cache(4096)
def parse_rule(text: str) -> Rule:
    def invalid(why: str) -> InvalidInput:
        return InvalidInput(f"{text!r} is not a network rule: {why}", hint=_EXAMPLES)

    if "://" in text:
        raise invalid("leave out the scheme")
    if not (found := _FORM.fullmatch(text.strip())):
        raise invalid("the form is [METHOD] HOST[:PORT][/PATH]")
    methods = frozenset((found["methods"] or "*").upper().split(",")) - {"*"}
    if unknown := methods.difference(_METHODS.split()):
        raise invalid(f"{min(unknown)} is not an HTTP method")
    ports = ANY_PORT
    if found["first"]:
        ports = range(int(found["first"]), int(found["last"] or found["first"]) + 1)
        if not (ports and ports[0] in ANY_PORT and ports[-1] in ANY_PORT):
            raise invalid("ports go from 1 to 65535, the lower one first")
    path = found["path"]
    if path and ("?" in path or not paths.is_unambiguous(path)):
        raise invalid("a path has no query, no `#`, no `\\` and no `.` or `..` in it")
    try:
        name, addresses = _read_host(found["host"])
    except ValueError as error:
        raise invalid(str(error)) from None
    return Rule(text.strip(), name, addresses, ports, methods, path)


def parse_binding(text: str) -> Rule:
    """The rule for where a secret may be sent. The prefix `http://` allows plain HTTP."""
    rule = parse_rule(text.removeprefix("http://").removeprefix("https://"))
    if rule.name == "*":
        raise InvalidInput(
            "a secret cannot be bound to every host", hint="Name the hosts that need it."
        )
    return replace(rule, allows_plain_http=text.startswith("http://"))


def parse_host(text: str) -> str:
    if host := canonical_host(text):
        return host
    raise InvalidInput(
        f"{text!r} is neither a host name nor an address",
        hint="Write it like api.example.com or 127.0.0.1, with no port.",
    )


def _read_host(text: str) -> tuple[str | None, Range | None]:
    if text == "*":
        return text, None
    if "/" in text:
        return None, ip_network(text.strip("[]"))
    wildcard = "*." if text.startswith("*.") else ""
    host = canonical_host(text.removeprefix(wildcard))
    if host is None or (wildcard and as_address(host)):
        raise ValueError(
            "`*` can only stand first, as in *.example.com"
            if "*" in text.removeprefix(wildcard)
            else f"{text} is neither a host name nor an address"
        )
    return (None, ip_network(host)) if as_address(host) else (wildcard + host, None)
