"""Measuring, cleaning and checking the store of a runner. This needs no repository."""

from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from hutch.client.config import load_config
from hutch.client.connection.workers import Workers
from hutch.client.git.object_repair import restore_lost_objects
from hutch.client.git.repository import Repository
from hutch.client.link.control import Link
from hutch.core.streams import Progress
from hutch.errors import Error
from hutch.util.user_dirs import state_folder
from hutch.wire.connection import Connection
from hutch.wire.messages.base import Reply, Request
from hutch.wire.messages.maintenance import CheckStore, CollectGarbage, DiskUse, Fault, MeasureDisk


def configured_runner() -> str | None:
    """The runner of the project in the current folder, if there is one and it is in use."""
    with suppress(Error), closing(Workers(state_folder())) as workers:
        repository = Repository.discover(Path.cwd())
        runner = load_config(repository, state_folder(), repository.prefix).runner
        return runner if workers.names_on(runner) else None
    return None


class Store:
    """The layers, images and history that a runner holds. None is the default runner."""

    def __init__(self, runner: str | None = None, progress: Progress | None = None) -> None:
        self._runner = runner
        self._progress = progress

    def usage(self) -> list[DiskUse]:
        """What uses the disk, the largest first."""
        return [use for uses in self._ask(MeasureDisk()) for use in uses]

    def collect(self, *, thin: bool = False) -> int:
        """Remove all that no environment needs, except images. Returns the bytes freed.

        With `thin`, most older steps can no longer be forked or rewound to.
        """
        return sum(self._ask(CollectGarbage(thin=thin)))

    def check(self, *, repair: bool = False) -> list[Fault]:
        """The faults of the store. With `repair`, each says what was done about it."""
        faults = []
        for connection in self._connections():
            if repair:
                faults += restore_lost_objects(connection, Link(state_folder()).root_of)
            faults += connection.call(CheckStore(repair=repair), self._progress)
        return faults

    def _ask(self, request: Request[Reply]) -> list[Reply]:
        return [connection.call(request, self._progress) for connection in self._connections()]

    def _connections(self) -> Iterator[Connection]:
        with closing(Workers(state_folder(), progress=self._progress)) as workers:
            yield from map(workers.connection, workers.names_on(self._runner))
