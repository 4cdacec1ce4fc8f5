"""One environment's bounds: its rules, its secrets and its budget."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec.structs import replace

from hutch.core.config import Config
from hutch.core.network.policy import Policy
from hutch.core.network.rules import parse_rule
from hutch.core.records import Caller, ModelTurn, Step
from hutch.core.scrubbing import Scrubber, scrub_text
from hutch.errors import SecretsNeeded
from hutch.wire.messages.network import Access
from hutch.worker.gateway.network import Network
from hutch.worker.gateway.ssh_agent import AgentSocket
from hutch.worker.gateway.tool_settings import INSIDE, Settings
from hutch.worker.gateway.upstream import Outside
from hutch.worker.policy.activity import Activity, Recorder
from hutch.worker.policy.budget import Account
from hutch.worker.policy.model_credentials import Loan
from hutch.worker.policy.secrets import Vault

if TYPE_CHECKING:
    from hutch.worker.gateway.gateway import Gateway

MOST_CONNECTIONS = 512

_FREE_STEPS = ("create", "fork", "message", "model")
_SHORTEST_KEY = 12
"""Local model servers take words such as `none` for a key, which are not worth hiding."""


class Guard:
    def __init__(
        self,
        gateway: "Gateway",
        folder: Path,
        config: Config,
        on_change: Callable[[], None],
        parent: "Guard | None",
        *,
        name: str,
        project: str,
    ) -> None:
        self.gateway = gateway
        self.config = config
        self.name = name
        self.project = project
        self.on_model: Callable[[ModelTurn, float], None] | None = None
        self.settings: Settings = Settings(
            folder, gateway.trust, parent.settings if parent else None
        )
        self.files = self.settings.files
        self.vault: Vault = Vault(config, parent.vault.access if parent else Access())
        self.outside = Outside(self)
        self.recorder = Recorder(self.scrub)
        self.loans: list[Loan] = []
        self.slots = threading.BoundedSemaphore(MOST_CONNECTIONS)
        self._on_change = on_change
        self._hindrance: Literal["blocked", "over budget"] | None = None
        self._metered: list[tuple[int, float]] = []
        self._agent_socket: AgentSocket | None = None
        self._lock = threading.Lock()

        ledger = folder / "budget.json"
        if parent:
            os.link(parent.budget.path, ledger)
        self.budget: Account = Account(
            gateway.ledgers.at(ledger, config.budget), ledger, name, self._budget_changed
        )
        self.policy = Policy(config.network, self.budget.limits.requests)

    def network(self) -> Network:
        return Network(self)

    def admit(self, caller: Caller) -> float | None:
        """Raises unless a step may begin. Returns the seconds that the budget has left."""
        self.budget.check()
        self.require_access()
        return self.budget.seconds_left()

    def require_access(self) -> None:
        lacks_login = self.settings.needs_proxy_login and not self.vault.access.proxy_logins
        if lacks_login or not (self.vault.is_complete and self.settings.is_complete):
            raise SecretsNeeded(
                f"the worker no longer holds the secrets of {self.name}",
                hint="Run a command in it from the machine where it was created.",
            )

    def charge(self, step: Step) -> None:
        if step.model:
            try:
                self._metered.remove(_cost(step.model))
            except ValueError:
                self._spend(step.model)
        # The user's changes of bounds are free, or raising a budget would use it up.
        if not (step.kind in _FREE_STEPS or step.actor == "background" or "bounds" in step.details):
            self.budget.spend(steps=1, seconds=step.seconds)
        if step.kind == "command" and self._got_through(step):
            self.hinder(None)

    def meter(self, turn: ModelTurn, seconds: float) -> None:
        """Count a turn that passed the gateway at once, whatever becomes of its step."""
        self._spend(turn)
        if self.on_model:
            self._metered.append(_cost(turn))
            self.on_model(turn, seconds)

    def note_progress(self, loan: Loan, turn: ModelTurn) -> None:
        """An agent inside is not held up by a refusal if it goes on to another tool call.

        Nor by one from before its first, which was the program's own request.
        """
        if self._hindrance == "blocked" and (turn.tool_calls or not loan.has_called_tools):
            self.hinder(None)
        loan.has_called_tools |= bool(turn.tool_calls)
        loan.was_blocked = self._hindrance == "blocked"

    def lend_model(self, base_url: str, key: str | None) -> Loan:
        loan = Loan(base_url, key, self._end_loan)
        with self._lock:
            self.loans = [loan, *self.loans]
        self._refresh_files()
        return loan

    def variables(self) -> dict[str, str]:
        variables = self.settings.variables(self._reads_tls()) | self.vault.variables()
        if self.config.network.ssh_agent:
            with self._lock:
                self._agent_socket = self._agent_socket or AgentSocket(self)
            variables["SSH_AUTH_SOCK"] = f"{INSIDE}/{AgentSocket.NAME}"
        return variables

    def secrets(self) -> list[bytes]:
        keys = (loan.key for loan in self.loans if loan.key and len(loan.key) >= _SHORTEST_KEY)
        values = [each.encode() for each in (*self.vault.values.values(), *keys) if each]
        # `echo $NAME` without quotes prints a value's tabs and newlines as single spaces.
        echoed = (b" ".join(words) for each in values if len(words := each.split()) > 1)
        return list(dict.fromkeys([*values, *echoed]))

    def scrubber(self) -> Scrubber:
        return Scrubber(self.secrets())

    def scrub(self, text: str) -> str:
        return scrub_text(text, secrets) if (secrets := self.secrets()) else text

    def drain(self) -> Activity:
        return self.recorder.drain()

    def status(self) -> Literal["blocked", "over budget"] | None:
        return "over budget" if self.budget.exhausted() else self._hindrance

    def hinder(self, status: Literal["blocked", "over budget"] | None) -> None:
        """Say that the environment met a bound that the user could lift, or no longer does."""
        if status != self._hindrance:
            self._hindrance = status
            self._on_change()

    def supply(self, access: Access) -> None:
        self.settings.supply(access)
        self.vault = Vault(self.config, replace(access, certificates=b""))

    def update(self, config: Config) -> None:
        self.policy = Policy(config.network, self.budget.limits.requests)
        self.config = config
        self.vault = Vault(config, self.vault.access)
        self.hinder(None)
        self._refresh_files()

    def close(self) -> None:
        self.budget.close()
        if self._agent_socket:
            self._agent_socket.close()

    def _got_through(self, step: Step) -> bool:
        """What an agent inside asks for after its last turn is the program's own business."""
        was_blocked = next((loan.was_blocked for loan in self.loans), None)
        if was_blocked is False and step.exit_code == 0 and self._hindrance == "blocked":
            return True
        return not was_blocked and all(attempt.allowed for attempt in step.network)

    def _reads_tls(self) -> bool:
        limits = self.budget.limits
        return bool(
            self.loans
            or limits.requests
            or limits.tokens is not None
            or limits.usd is not None
            or any(secret.hosts for secret in self.config.secrets.values())
            or any(parse_rule(each).is_http for each in self.config.network.allow)
            or any(rule.is_http for rule in self.policy.deny)
        )

    def _refresh_files(self) -> None:
        """So that programs which a running command starts trust the gateway too."""
        if self._reads_tls():
            with suppress(FileNotFoundError):  # It is being deleted.
                self.settings.variables(trust_gateway=True)

    def _budget_changed(self) -> None:
        self.policy = Policy(self.config.network, self.budget.limits.requests)
        if self._hindrance == "over budget":
            self._hindrance = None
        self._refresh_files()
        self._on_change()

    def _spend(self, turn: ModelTurn) -> None:
        tokens, usd = _cost(turn)
        self.budget.spend(tokens=tokens, usd=usd)

    def _end_loan(self, loan: Loan) -> None:
        with self._lock:
            self.loans = [each for each in self.loans if each is not loan]


def _cost(turn: ModelTurn) -> tuple[int, float]:
    return turn.input_tokens + turn.output_tokens, turn.usd or 0.0
