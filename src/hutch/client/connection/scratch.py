"""Connections that keep a scratch project alive: a worker removes it when they end."""

from contextlib import closing, suppress
from pathlib import Path

from hutch.client.connection.workers import Workers
from hutch.client.link.requests import ListTunnels
from hutch.core.runner_names import LOCAL
from hutch.core.streams import Progress
from hutch.errors import Disconnected, Error, NotFound
from hutch.wire.connection import Call, Connection
from hutch.wire.local import wait_if_dying
from hutch.wire.messages.scratch import HoldScratch
from hutch.wire.messages.worker import GetStatus

_RECONNECT_SECONDS = 10


class HoldingWorkers(Workers):
    """The link is not told of the project, so it fetches no branch after each step."""

    def __init__(self, home: Path, project: str, progress: Progress) -> None:
        super().__init__(home, None, progress)
        self._project = project
        self._holds: dict[str, Call[None]] = {}
        self._tunnelled: set[ListTunnels] = set()
        self._is_closed = False

    def connection(self, runner: str, seconds: float | None = None) -> Connection:
        self._require_open()
        return super().connection(runner, seconds)

    def connection_nowait(self, runner: str) -> Connection | None:
        return None if self._is_closed else super().connection_nowait(runner)

    def tunnels(self, runner: str, env: str) -> dict[int, int]:
        self.connection(runner)
        self._tunnelled.add(request := ListTunnels(worker=runner, project=self._project, env=env))
        return self.link.call(request)

    def close(self) -> None:
        """Returns when the workers have removed everything. One that is lost does so by itself."""
        self._is_closed = True
        for runner in list(self._holds):
            with suppress(Error, OSError):
                self._release(runner)
        for request in self._tunnelled:
            with suppress(Error, OSError):
                self.link.call(request)  # Closes those of an environment that is gone.
        super().close()

    def _release(self, runner: str) -> None:
        try:
            self._holds[runner].end()
            self._holds[runner].result()
        except Disconnected:
            # A worker that has crashed removes the project when it starts again.
            if runner == LOCAL:
                wait_if_dying(self._home / "worker")
            with closing(super()._connect(runner, _RECONNECT_SECONDS)) as connection:
                connection.call(GetStatus())

    def _require_open(self) -> None:
        if self._is_closed:
            raise NotFound(
                "the scratch project was closed, and its environments were removed",
                hint="Call `hutch.scratch()` again.",
            )

    def _connect(self, worker: str, seconds: float | None) -> Connection:
        connection = super()._connect(worker, seconds)
        try:
            hold = connection.open(HoldScratch(id=self._project))
            hold.receive()
            self._require_open()
        except BaseException:
            connection.close()
            raise
        self._holds[worker] = hold
        return connection
