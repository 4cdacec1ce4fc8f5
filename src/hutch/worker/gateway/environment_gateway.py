"""One environment's part of the gateway: its networks, its SSH agent socket and tool settings."""

import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from hutch.errors import SecretsNeeded, Unavailable
from hutch.wire.messages.network import Access
from hutch.worker.gateway.connection import Connection, Connections, SharedSlots, ThreadLimit
from hutch.worker.gateway.namespace import NO_NFTABLES, NamespacePool
from hutch.worker.gateway.network import Network
from hutch.worker.gateway.poller import Poller
from hutch.worker.gateway.ssh_agent import SOCKET_NAME, SshAgentLinks, SshAgentSocket
from hutch.worker.gateway.tool_settings import MOUNT_POINT, ToolSettings
from hutch.worker.gateway.trust_store import TrustStore
from hutch.worker.gateway.upstream import Upstream
from hutch.worker.policy.environment_policy import EnvironmentPolicy


@dataclass(frozen=True)
class SharedServices:
    """What the worker has one of, for all environments."""

    poller: Poller
    namespaces: NamespacePool
    trust: TrustStore
    ssh_agents: SshAgentLinks
    connections: SharedSlots


class EnvironmentGateway:
    def __init__(
        self,
        shared: SharedServices,
        project: str,
        policy: EnvironmentPolicy,
        settings: ToolSettings,
    ) -> None:
        self.policy = policy
        self.settings = settings
        self.files = settings.files
        """The folder to mount at `MOUNT_POINT` in each container."""
        self._shared = shared
        self._project = project
        self._upstream = Upstream(policy, settings, shared.trust)
        self._threads = ThreadLimit(policy.name, policy.activity, shared.connections)
        self._ssh_agent: SshAgentSocket | None = None
        self._lock = threading.Lock()

    def new_network(self, *, for_engine: bool = False, owner: str | None = None) -> Network:
        """A network for the environment or for one of its services. The caller closes it.

        One `for_engine` belongs to a user namespace: a new one, or that at the path `owner`.
        """
        shared = self._shared
        try:
            namespace = shared.namespaces.take(for_engine=for_engine, owner=owner)
        except OSError as error:
            raise Unavailable(
                f"cannot make a network namespace: {error.strerror}", hint="Run `hutch doctor`."
            ) from None
        if namespace.nftables_error:
            self.policy.activity.note(NO_NFTABLES)
        return Network(
            namespace, self.policy, self._upstream, shared.trust, shared.poller, self._threads
        )

    def serve(
        self, listener: socket.socket, handler: Callable[[Connection], object]
    ) -> Callable[[], None]:
        """Accept connections from inside, within the environment's limit. Returns how to stop."""
        connections = Connections(self._threads, handler)
        self._shared.poller.register(listener, lambda: connections.accept(listener))

        def stop() -> None:
            self._shared.poller.unregister(listener)
            connections.abort()

        return stop

    def variables(self) -> dict[str, str]:
        """The environment variables that a command gets: tool settings and secrets."""
        policy = self.policy
        variables = self.settings.variables(policy.intercepts_tls) | policy.secrets.variables()
        if policy.config.network.ssh_agent:
            with self._lock:
                self._ssh_agent = self._ssh_agent or self._open_ssh_agent()
            variables["SSH_AUTH_SOCK"] = f"{MOUNT_POINT}/{SOCKET_NAME}"
        return variables

    def supply(self, access: Access) -> None:
        """Take the secrets, certificates and proxy settings of the user's machine."""
        self.settings.supply(access)
        self.policy.secrets.access = replace(access, certificates=b"")

    def require_access(self) -> None:
        """Raises `SecretsNeeded` unless the worker has all that `supply` provides."""
        secrets = self.policy.secrets
        lacks_login = self.settings.needs_proxy_login and not secrets.access.proxy_logins
        if lacks_login or not (secrets.is_complete and self.settings.is_complete):
            raise SecretsNeeded(
                f"the worker no longer holds the secrets of {self.policy.name}",
                hint="Run a command in it from the machine where it was created.",
            )

    def close(self) -> None:
        self.policy.close()
        if self._ssh_agent:
            self._ssh_agent.close()

    def _open_ssh_agent(self) -> SshAgentSocket:
        shared, project, name = self._shared, self._project, self.policy.name
        return SshAgentSocket(
            self.files,
            lambda request: shared.ssh_agents.ask(project, name, request),
            self.policy.activity,
            shared.poller,
            self._threads,
        )
