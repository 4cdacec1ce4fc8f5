"""What `hutch run` keeps on the runner: agents' programs, and detached runs."""

from typing import TYPE_CHECKING

from hutch.worker.runs import detached
from hutch.worker.runs.detached import interrupt_runs, run_state, stop_run
from hutch.worker.runs.programs import Programs

if TYPE_CHECKING:
    from hutch.worker.worker import Worker

__all__ = ["Programs", "interrupt_runs", "pause_interrupted", "run_state", "start_run", "stop_run"]


def start_run(worker: "Worker", env: detached.RunEnvironment, job: bytes) -> None:
    detached.start_run(env, job, worker_socket=worker.socket, busy=worker.busy)


def pause_interrupted(worker: "Worker") -> None:
    detached.pause_interrupted(worker.environments.all())
