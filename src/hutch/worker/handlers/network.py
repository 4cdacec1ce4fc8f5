"""Calls about an environment's way out."""

import shlex
from typing import TYPE_CHECKING, Any

from msgspec import to_builtins
from msgspec.structs import replace

from hutch.core.config import Config, Network
from hutch.core.network.allow_lists import widened
from hutch.core.records import NetworkAttempt
from hutch.errors import Refused
from hutch.wire.channel import Channel
from hutch.wire.messages.base import StepRequest
from hutch.wire.messages.network import (
    AllowHosts,
    Balance,
    PendingAttempts,
    ReadBudget,
    ServeSshAgent,
    SetBudget,
    SupplyAccess,
)
from hutch.worker.handlers import handles
from hutch.worker.worker import Worker

if TYPE_CHECKING:
    from hutch.worker.environments.environment import Environment


@handles(SupplyAccess)
def supply_access(worker: Worker, request: SupplyAccess, channel: Channel) -> None:
    worker.environment(request).guard.supply(request.access)


@handles(AllowHosts)
def allow_hosts(worker: Worker, request: AllowHosts, channel: Channel) -> Network:
    env = _for_the_user(worker, request)
    with env.lock:
        config = env.facts.config
        network = widened(config.network, request.rules)
        if network != config.network:
            command = shlex.join(["allow", *request.rules])
            _change(env, request, replace(config, network=network), command, "network")
    return network


@handles(ReadBudget)
def read_budget(worker: Worker, request: ReadBudget, channel: Channel) -> Balance:
    return worker.environment(request).guard.budget.balance()


@handles(SetBudget)
def set_budget(worker: Worker, request: SetBudget, channel: Channel) -> Balance:
    env = _for_the_user(worker, request)
    account = env.guard.budget
    account.set_limits(request.limits)
    changes = to_builtins(request.limits)
    options = [f"--requests={host}={most}" for host, most in changes.pop("requests", {}).items()]
    options += [f"--{kind}={limit}" for kind, limit in changes.items()]
    with env.lock:
        config = replace(env.facts.config, budget=account.limits)
        _change(env, request, config, shlex.join(["budget", *options]), "budget")
    return account.balance()


@handles(PendingAttempts)
def pending_attempts(
    worker: Worker, request: PendingAttempts, channel: Channel
) -> list[NetworkAttempt]:
    return worker.environment(request).guard.recorder.pending()


@handles(ServeSshAgent)
def serve_ssh_agent(worker: Worker, request: ServeSshAgent, channel: Channel) -> None:
    worker.gateway.agent_lines.serve(channel)


def _for_the_user(worker: Worker, request: StepRequest[Any]) -> "Environment":
    if not request.caller.is_person:
        raise Refused("only the user can change an environment's bounds", hint="Ask them.")
    return worker.environment(request)


def _change(
    env: "Environment", request: StepRequest[Any], config: Config, command: str, section: str
) -> None:
    env.change_config(config)
    env.guard.update(env.config)
    draft = env.begin(request, "config", command)
    draft.details["bounds"] = {section: to_builtins(getattr(config, section))}
    env.record(draft)
