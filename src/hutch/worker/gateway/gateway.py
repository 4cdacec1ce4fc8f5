"""The worker's one gateway, which opens each environment's policy and network access."""

import os
from collections.abc import Callable
from pathlib import Path

from hutch.core.config import Config
from hutch.core.records import ModelTurn
from hutch.wire.messages.network import Access
from hutch.wire.messages.worker import Finding
from hutch.worker.gateway.connection import SharedSlots
from hutch.worker.gateway.environment_gateway import EnvironmentGateway, SharedServices
from hutch.worker.gateway.namespace import NO_NFTABLES, Namespace, NamespacePool
from hutch.worker.gateway.poller import Poller
from hutch.worker.gateway.ssh_agent import SshAgentLinks
from hutch.worker.gateway.tool_settings import ToolSettings
from hutch.worker.gateway.trust_store import TrustStore
from hutch.worker.policy.budget import Account, Ledgers
from hutch.worker.policy.environment_policy import EnvironmentPolicy


class Gateway:
    def __init__(self, folder: Path) -> None:
        self.ssh_agents = SshAgentLinks()
        self._ledgers = Ledgers()
        self._shared = SharedServices(
            Poller(), NamespacePool(), TrustStore(folder / "trust"), self.ssh_agents, SharedSlots()
        )

    def open(
        self,
        folder: Path,
        config: Config,
        *,
        name: str,
        project: str,
        on_change: Callable[[], None],
        on_model_turn: Callable[[ModelTurn, float], None],
        access: Access | None = None,
        parent: EnvironmentGateway | None = None,
    ) -> EnvironmentGateway:
        """Give `access` for a new environment, `parent` for a fork, or neither after a restart.

        `folder` is created if it is missing. `EnvironmentPolicy` describes the callbacks.
        """
        folder.mkdir(exist_ok=True)
        settings = ToolSettings(folder, self._shared.trust, parent.settings if parent else None)
        ledger_file = folder / "budget.json"
        if parent:
            os.link(parent.policy.budget.path, ledger_file)
        policy = EnvironmentPolicy(
            name,
            config,
            parent.policy.secrets.access if parent else Access(),
            Account(self._ledgers.open(ledger_file, config.budget), ledger_file, name),
            on_change=on_change,
            on_model_turn=on_model_turn,
            on_tls_interception=settings.trust_gateway,
        )
        gateway = EnvironmentGateway(self._shared, project, policy, settings)
        if access:
            gateway.supply(access)
        return gateway

    def diagnose(self) -> list[Finding]:
        try:
            namespace = Namespace()
        except OSError as error:
            fix = "Raise the sysctl user.max_net_namespaces."
            return [Finding("network", False, f"no network namespace: {error.strerror}", fix)]
        namespace.close()
        if namespace.nftables_error:
            return [
                Finding(
                    "network", False, f"nftables: {namespace.nftables_error.strerror}", NO_NFTABLES
                )
            ]
        return [Finding("network", True, "namespaces and nftables work")]
