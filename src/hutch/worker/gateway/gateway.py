"""What all environments' guards share."""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from hutch.core.config import Config
from hutch.wire.messages.network import Access
from hutch.wire.messages.worker import Finding
from hutch.worker.gateway.guard import Guard
from hutch.worker.gateway.namespace import NO_NFTABLES, Namespace
from hutch.worker.gateway.poller import Doorman
from hutch.worker.gateway.ssh_agent import AgentLines
from hutch.worker.gateway.trust_store import Trust
from hutch.worker.policy.budget import Ledgers

_REST_SECONDS = 0.1


class Gateway:
    def __init__(self, folder: Path) -> None:
        self.doorman = Doorman()
        self.ledgers = Ledgers()
        self.trust = Trust(folder / "trust")
        self.agent_lines = AgentLines()
        self._spares: list[Namespace] = []

    def namespace(self) -> Namespace:
        """An unused one. The next is made a moment later, when nobody is waiting for this one."""
        try:
            namespace = self._spares.pop()
        except IndexError:
            namespace = Namespace()
        timer = threading.Timer(_REST_SECONDS, self._make_spare)
        timer.daemon = True
        timer.start()
        return namespace

    def _make_spare(self) -> None:
        with suppress(OSError):
            if not self._spares:
                self._spares.append(Namespace())

    def guard(
        self,
        folder: Path,
        config: Config,
        on_change: Callable[[], None],
        *,
        access: Access | None = None,
        parent: Guard | None = None,
        name: str = "ENV",
        project: str = "",
    ) -> Guard:
        """With `access` for a new environment, `parent` for a fork, or neither after a restart."""
        guard = Guard(self, folder, config, on_change, parent, name=name, project=project)
        if access:
            guard.supply(access)
        return guard

    def diagnose(self) -> list[Finding]:
        try:
            namespace = Namespace()
        except OSError as error:
            fix = "Raise the sysctl user.max_net_namespaces."
            return [Finding("network", False, f"no network namespace: {error.strerror}", fix)]
        namespace.close()
        if namespace.fault:
            return [Finding("network", False, f"nftables: {namespace.fault.strerror}", NO_NFTABLES)]
        return [Finding("network", True, "namespaces and nftables work")]
