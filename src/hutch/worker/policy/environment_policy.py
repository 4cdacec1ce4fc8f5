"""Everything that limits one environment, kept up to date as its config and budget change."""

from collections.abc import Callable

from hutch.core.config import Config
from hutch.core.network.policy import Policy
from hutch.core.network.rules import parse_rule
from hutch.core.records import ModelTurn, Step
from hutch.wire.messages.network import Access
from hutch.worker.policy.activity import Recorder
from hutch.worker.policy.budget import Account
from hutch.worker.policy.model_credentials import ModelCredentials
from hutch.worker.policy.scrubbing import SecretScrubber
from hutch.worker.policy.secrets import Secrets
from hutch.worker.policy.status import BlockStatus


class EnvironmentPolicy:
    def __init__(
        self,
        name: str,
        config: Config,
        access: Access,
        budget: Account,
        *,
        on_change: Callable[[], None],
        on_model_turn: Callable[[ModelTurn, float], None],
        on_tls_interception: Callable[[], None],
    ) -> None:
        """`on_change` is called when the status or the budget's limits change.

        `on_model_turn` gets each turn that the gateway meters, with its duration in seconds.
        `on_tls_interception` is called after any change that leaves `intercepts_tls` true.
        """
        self.name = name
        self.config = config
        self.budget = budget
        self.secrets = Secrets(config, access)
        self.model_credentials = ModelCredentials(on_grant=self._check_tls_interception)
        self.scrubber = SecretScrubber(self.secrets, self.model_credentials)
        self.activity = Recorder(self.scrubber.name)
        self.status = BlockStatus(budget, self.model_credentials, on_change)
        self._on_model_turn = on_model_turn
        self._on_tls_interception = on_tls_interception
        budget.ledger.subscribe(self)
        self.network = Policy(config.network, budget.limits.requests)

    @property
    def intercepts_tls(self) -> bool:
        """Whether some rule needs the gateway to read HTTPS requests."""
        limits = self.budget.limits
        return bool(
            self.model_credentials.active
            or limits.requests
            or limits.tokens is not None
            or limits.usd is not None
            or any(secret.hosts for secret in self.config.secrets.values())
            or any(parse_rule(each).is_http for each in self.config.network.allow)
            or any(rule.is_http for rule in self.network.deny)
        )

    def charge(self, step: Step) -> None:
        """Account for a step that has been recorded."""
        self.budget.charge_step(step)
        self.status.after_step(step)

    def charge_metered_turn(self, turn: ModelTurn, seconds: float) -> None:
        """Account for a model call that passed the gateway, then have it recorded as a step."""
        self.budget.charge_metered_turn(turn)
        self._on_model_turn(turn, seconds)

    def reconfigure(self, config: Config) -> None:
        self.network = Policy(config.network, self.budget.limits.requests)
        self.config = self.secrets.config = config
        self.status.set(None)
        self._check_tls_interception()

    def budget_changed(self) -> None:
        """Called by the ledger, also for changes that another environment made."""
        self.network = Policy(self.config.network, self.budget.limits.requests)
        self._check_tls_interception()
        self.status.after_budget_change()

    def close(self) -> None:
        self.budget.ledger.unsubscribe(self)

    def _check_tls_interception(self) -> None:
        if self.intercepts_tls:
            self._on_tls_interception()
