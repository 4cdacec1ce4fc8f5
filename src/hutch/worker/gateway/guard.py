"""The former interface of `EnvironmentGateway` and `EnvironmentPolicy`."""

from collections.abc import Callable

from hutch.core.records import Caller, ModelTurn
from hutch.worker.gateway.environment_gateway import EnvironmentGateway


class Guard:
    on_model: Callable[[ModelTurn, float], None]

    def __init__(self, gateway: EnvironmentGateway) -> None:
        self.gateway = gateway
        self.policy = policy = gateway.policy
        self.files, self.variables, self.close = gateway.files, gateway.variables, gateway.close
        self.require_access, self.supply = gateway.require_access, gateway.supply
        self.network = gateway.new_network
        self.charge, self.update, self.budget = policy.charge, policy.reconfigure, policy.budget
        self.status, self.recorder = policy.status.current, policy.activity
        self.drain, self.lend_model = policy.activity.drain, policy.model_credentials.grant
        self.secrets, self.scrub = policy.scrubber.secrets, policy.scrubber.text
        self.scrubber = policy.scrubber.stream

    def admit(self, caller: Caller) -> float | None:
        self.budget.check()
        self.require_access()
        return self.budget.seconds_left()
