"""Calls about the worker itself."""

import os

from hutch.core.version import VERSION
from hutch.wire.channel import Channel
from hutch.wire.messages.base import PROTOCOL
from hutch.wire.messages.worker import Diagnose, Finding, GetStatus, StopWorker, WorkerStatus
from hutch.worker.environments.environment import Environment
from hutch.worker.handlers import handles
from hutch.worker.maintenance.doctor import examine
from hutch.worker.runs.detached import run_state
from hutch.worker.system.cgroup_tree import worker_tree
from hutch.worker.worker import Worker


@handles(GetStatus)
def get_status(worker: Worker, request: GetStatus, channel: Channel) -> WorkerStatus:
    everything = worker.environments.all()
    default = worker_tree.machine.for_environment
    return WorkerStatus(
        pid=worker.pid,
        version=VERSION,
        protocol=PROTOCOL,
        environments=sum(not env.metadata.temporary for env in everything),
        running=sum(map(_is_active, everything)) + worker.environments.count_being_made(),
        architecture=os.uname().machine,
        default_limits={"memory": default.memory, "processes": default.processes},
    )


@handles(StopWorker)
def stop_worker(worker: Worker, request: StopWorker, channel: Channel) -> None:
    # After the answer has gone out.
    channel.on_close(worker.stopping.set)


@handles(Diagnose)
def diagnose(worker: Worker, request: Diagnose, channel: Channel) -> list[Finding]:
    return examine(worker)


def _is_active(env: Environment) -> bool:
    """Whether stopping the worker would interrupt something in it."""
    live = env.live
    has_processes = live.jobs or env.processes.running() or run_state(env) == "running"
    return bool(has_processes or live.agents or live.foreground is not None)
