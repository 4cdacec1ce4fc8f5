"""Seeing and widening an environment's bounds."""

import math
from collections.abc import Mapping

from hutch.core.config import Budget, Network
from hutch.core.records import NetworkAttempt, Step
from hutch.errors import InvalidInput, Refused
from hutch.sdk.environment.base import Handle
from hutch.wire.messages.network import AllowHosts, Balance, PendingAttempts, ReadBudget, SetBudget


class Bounds(Handle):
    def allow(self, *rules: str, explanation: str = "") -> Network:
        """Let the environment reach more hosts, at once. Only the user can."""
        if not rules or not all(isinstance(rule, str) for rule in rules):
            raise InvalidInput("`allow` takes one or more rules, such as example.com:443")
        return self.call(self.request(AllowHosts, rules=rules, explanation=explanation))

    def network_log(self) -> list[tuple[int | None, NetworkAttempt]]:
        """Every attempt with its step's number, which is None if no step holds it yet."""
        from hutch.wire.messages.git import ReadSteps

        log: list[tuple[int | None, NetworkAttempt]] = self.exchange(
            self.request(ReadSteps),
            lambda call: [(step.step, each) for step in call.items(Step) for each in step.network],
        )
        return log + [(None, attempt) for attempt in self.call(self.request(PendingAttempts))]

    def lock_network(self, *, write: bool = True) -> list[str]:
        """Make the hosts that this environment reached the project's allow list."""
        from hutch.client.config.editing import change_config
        from hutch.core.network.allow_lists import locked

        if write and not self.caller.is_person:
            raise Refused("only the user can change the project's bounds", hint="Ask them.")
        rules = locked(self.inspect().config.network, (each for _, each in self.network_log()))
        if (config := self.project.config()).setup:
            # The set-up may have come from the cache, and the next one will need its hosts.
            self.project.progress("running the set-up afresh, to see which hosts it needs")
            trial = self.project.create(
                config=config, runner=self.runner, fresh=True, temporary=True
            )
            try:
                attempts = [each for _, each in trial.network_log()]
            finally:
                trial.delete(force=True)
            rules = sorted({*rules, *locked(config.network, attempts)})
        if write:
            change_config(self.project, {"network": {"mode": "allow", "allow": rules}})
        return rules

    def budget(self) -> Balance:
        """The limits that the environment shares with its forks, and what they have spent."""
        return self.call(self.request(ReadBudget))

    def set_budget(
        self,
        *,
        steps: int | None = None,
        minutes: float | None = None,
        tokens: int | None = None,
        usd: float | None = None,
        requests: Mapping[str, int] | None = None,
    ) -> Balance:
        """Give these limits new totals, and leave the others. Only the user can."""
        limits = Budget(
            steps=steps, minutes=minutes, tokens=tokens, usd=usd, requests=dict(requests or {})
        )
        for limit in (steps, minutes, tokens, usd, *limits.requests.values()):
            if limit is not None and not (isinstance(limit, int | float) and 0 <= limit < math.inf):
                raise InvalidInput(f"a budget is a number from 0 up, not {limit!r}")
        return self.call(self.request(SetBudget, limits=limits))
