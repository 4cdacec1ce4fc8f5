"""One run of one service."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from hutch.core.config import Service
from hutch.core.records import EndedBy
from hutch.worker.environments.background import Process
from hutch.worker.gateway.network import Network
from hutch.worker.sandbox.job import Job, Sink


@dataclass(eq=False)
class ServiceContainer:
    name: str
    service: Service
    network: Network
    process: Process
    job: Job
    run_check: Callable[[Sink], Job] | None
    """Starts its health check, if it has one."""
    exposed: tuple[int, ...]
    """The ports that its image says it listens on."""
    keys: set[str]
    """Those of the data that it has mounted."""
    shares_files: bool
    """Whether it has a part of the environment's own file system mounted."""
    runs_once: bool
    may_restart: bool = False
    """Set once it is ready, and until it is told to stop."""
    has_answered: bool = False
    """Whether a port or its health check has shown that it is ready."""
    is_preparing: Callable[[], bool] | None = None
    """Set if it was still at work when the wait ended. It may be loading a large dump."""
    started: float = field(default_factory=time.monotonic)
    ended: threading.Event = field(default_factory=threading.Event)

    @property
    def has_completed(self) -> bool:
        return self.runs_once and self.job.exit_code == 0 and not self.job.ended_by

    @property
    def wants_restart(self) -> bool:
        """Whether its `restart` applies to the way in which it has ended."""
        policy, job = self.service.restart, self.job
        if job.ended_by or self.has_completed:
            return False
        return policy == "always" or (policy == "on-failure" and job.exit_code != 0)

    @property
    def end(self) -> str:
        """How it ended, as words that can follow its name."""
        if not (reason := self.job.ended_by):
            return f"exited with status {self.job.exit_code}"
        return "was stopped" if reason == EndedBy.STOP else f"was ended by the {reason} limit"

    def log(self, most: int) -> bytes:
        return b"".join(self.process.read(0, lambda: True))[-most:]
