"""Calls about the worker itself."""

import os

from hutch.core.version import VERSION
from hutch.wire.channel import Channel
from hutch.wire.messages.base import PROTOCOL
from hutch.wire.messages.worker import Diagnose, Finding, GetStatus, StopWorker, WorkerStatus
from hutch.worker.handlers import handles
from hutch.worker.maintenance.doctor import examine
from hutch.worker.worker import Worker


@handles(GetStatus)
def get_status(worker: Worker, request: GetStatus, channel: Channel) -> WorkerStatus:
    environments = [env for env in worker.environments.all() if not env.metadata.temporary]
    return WorkerStatus(
        pid=worker.pid,
        version=VERSION,
        protocol=PROTOCOL,
        environments=len(environments),
        running=sum(
            bool(env.live.jobs or env.live.agents or env.processes.running())
            for env in environments
        ),
        architecture=os.uname().machine,
    )


@handles(StopWorker)
def stop_worker(worker: Worker, request: StopWorker, channel: Channel) -> None:
    # After the answer has gone out.
    channel.on_close(worker.stopping.set)


@handles(Diagnose)
def diagnose(worker: Worker, request: Diagnose, channel: Channel) -> list[Finding]:
    return examine(worker)
