"""An environment's network access, secrets and budget."""

import shlex
import socket
from typing import Any

from msgspec import to_builtins
from msgspec.structs import replace

from hutch.core.config import Config, Network
from hutch.core.network.allow_lists import widened
from hutch.core.records import NetworkAttempt, StepKind
from hutch.errors import Refused, Unavailable
from hutch.wire.channel import Channel
from hutch.wire.messages.base import StepRequest
from hutch.wire.messages.network import (
    AllowHosts,
    Balance,
    PassSocket,
    PendingAttempts,
    ReadBudget,
    ServeSshAgent,
    SetAccess,
    SetBudget,
)
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.transaction import (
    Mode,
    begin,
    between_commits,
)
from hutch.worker.handlers import handles
from hutch.worker.worker import Worker


@handles(SetAccess)
def set_access(worker: Worker, request: SetAccess, channel: Channel) -> None:
    env = worker.environment(request)
    env.gateway.supply(request.access)
    # Earlier releases stored a title as it was given.
    if (title := env.policy.scrubber.name(env.metadata.title)) != env.metadata.title:
        env.update_metadata(title=title)


@handles(AllowHosts)
def allow_hosts(worker: Worker, request: AllowHosts, channel: Channel) -> Network:
    env = _for_the_user(worker, request)
    with between_commits(env):
        config = env.metadata.config
        network = widened(config.network, request.rules)
        if network != config.network:
            command = shlex.join(["allow", *request.rules])
            _record_config(env, request, replace(config, network=network), command, "network")
    return network


@handles(ReadBudget)
def read_budget(worker: Worker, request: ReadBudget, channel: Channel) -> Balance:
    return worker.environment(request).policy.budget.balance()


@handles(SetBudget)
def set_budget(worker: Worker, request: SetBudget, channel: Channel) -> Balance:
    env = _for_the_user(worker, request)
    account = env.policy.budget
    account.set_limits(request.limits)
    changes = to_builtins(request.limits)
    options = [f"--requests={host}={most}" for host, most in changes.pop("requests", {}).items()]
    options += [f"--{kind}={limit}" for kind, limit in changes.items()]
    with between_commits(env):
        config = replace(env.metadata.config, budget=account.limits)
        _record_config(env, request, config, shlex.join(["budget", *options]), "budget")
    return account.balance()


@handles(PendingAttempts)
def pending_attempts(
    worker: Worker, request: PendingAttempts, channel: Channel
) -> list[NetworkAttempt]:
    return worker.environment(request).policy.activity.pending()


@handles(ServeSshAgent)
def serve_ssh_agent(worker: Worker, request: ServeSshAgent, channel: Channel) -> None:
    worker.gateway.ssh_agents.serve(channel)


@handles(PassSocket)
def pass_socket(worker: Worker, request: PassSocket, channel: Channel) -> None:
    env = worker.environment(request)
    network = env.network_for(request.port)
    try:
        with (
            network.dial(request.port) as inside,
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as client,
        ):
            client.connect(request.address)
            client.setblocking(False)
            socket.send_fds(client, [request.token], [inside.fileno()])
    except OSError:
        raise Unavailable(f"nothing listens on port {request.port} in {env.id}") from None


def _for_the_user(worker: Worker, request: StepRequest[Any]) -> Environment:
    if not request.caller.is_person:
        raise Refused("only the user can change an environment's bounds", hint="Ask them.")
    return worker.environment(request)


def _record_config(
    env: Environment, request: StepRequest[Any], config: Config, command: str, section: str
) -> None:
    with begin(env, Mode.NOTE, request, StepKind.CONFIG, command) as step:
        env.update_metadata(config=config)
        env.policy.reconfigure(env.config)
        step.details["bounds"] = {section: to_builtins(getattr(config, section))}
        step.commit()
