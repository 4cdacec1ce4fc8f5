"""Calls about an environment's network access, secrets and budget."""

from msgspec import Struct

from hutch.core.config import Budget, Network
from hutch.core.records import NetworkAttempt
from hutch.wire.messages.base import EnvironmentRequest, Request, StepRequest


class HostSettings(Struct, frozen=True, kw_only=True):
    """The mirrors and proxies that the user's machine uses. Nothing in it is secret."""

    mirrors: tuple[tuple[str, int], ...] = ()
    """The host and port of each package mirror."""
    named_mirrors: tuple[str, ...] = ()
    """The mirrors whose address is open only under their own name and its subdomains."""
    variables: dict[str, str] = {}
    npm_settings: dict[str, str] = {}
    proxies: dict[str, str] = {}
    """By scheme, as URLs without a login; `no` lists the hosts that are reached directly."""


class Access(Struct, frozen=True, kw_only=True):
    """The settings and secrets that the client gives the gateway for one environment."""

    host_settings: HostSettings = HostSettings()
    certificates: bytes = b""
    """The CA certificates that the user's machine trusts, as PEM."""
    secrets: dict[str, str] = {}
    databases: dict[str, str] = {}
    """The real URL of each."""
    database_authorities: dict[str, bytes] = {}
    """The contents of each `sslrootcert` that those URLs name."""
    database_defaults: dict[str, str] = {}
    """The options that libpq would add to those URLs, from its variables and default files."""
    database_identities: dict[str, bytes] = {}
    """The client certificate and key of each database that has them, as PEM."""
    proxy_logins: dict[str, str] = {}
    """`user:password`, by scheme."""


class Spent(Struct, kw_only=True):
    steps: int = 0
    seconds: float = 0.0
    tokens: int = 0
    usd: float = 0.0
    requests: dict[str, int] = {}


class Balance(Struct, frozen=True, kw_only=True):
    """The budget that an environment shares with its forks."""

    limits: Budget
    spent: Spent


class SetAccess(EnvironmentRequest[None], frozen=True, kw_only=True):
    access: Access


class AllowHosts(StepRequest[Network], frozen=True, kw_only=True):
    rules: tuple[str, ...]


class ReadBudget(EnvironmentRequest[Balance], frozen=True):
    pass


class SetBudget(StepRequest[Balance], frozen=True, kw_only=True):
    limits: Budget
    """Limits that it leaves out stay as they are."""


class PendingAttempts(EnvironmentRequest[list[NetworkAttempt]], frozen=True):
    """The attempts that have not been recorded in a step yet."""


class AgentMessage(Struct, frozen=True):
    """A request to the user's SSH agent, or its response."""

    number: int
    project: str
    env: str
    body: bytes


class ServeSshAgent(Request[None], frozen=True):
    """Held open by the link, which answers each `AgentMessage` item with another."""


class PassSocket(EnvironmentRequest[None], frozen=True, kw_only=True):
    """Connect as `Dial` does, and send the socket itself to a Unix datagram socket."""

    port: int
    address: bytes
    token: bytes
