"""Setting up, changing, stopping and removing remote runners."""

import os
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from hutch.client.link.control import Link
from hutch.client.runners.catalog import RunnerCatalog, RunnerSettings
from hutch.client.runners.kinds import runner_class
from hutch.client.runners.remote import RemoteRunner
from hutch.core.runner_names import runner_of
from hutch.core.streams import Progress
from hutch.core.text import counted
from hutch.errors import Error, InvalidInput, Refused, Unavailable
from hutch.wire.messages.worker import GetStatus, WorkerStatus


class RunnerSetup:
    def __init__(self, home: Path, progress: Progress) -> None:
        self._home = home
        self._progress = progress
        self._catalog = RunnerCatalog(home)
        self._link = Link(home)

    def add(self, name: str, changes: dict[str, Any], *, force: bool) -> None:
        """Set a runner up, or change the settings that `changes` names."""
        with self._catalog.locked(name):
            self._provision(name, changes, force=force)

    def ensure(self, name: str) -> None:
        """Add the runner of a name with the settings that it has, unless it has been added."""
        name = runner_of(name)
        with self._catalog.locked(name):
            if not self._catalog.get(name):
                self._provision(name, {}, force=False)

    def remove(self, name: str, *, force: bool, keep: bool) -> None:
        saved = self._catalog.get(name)
        settings = saved or RunnerSettings(name=name)
        if not (force or keep):
            hint = "--keep forgets the runner and leaves its data; --force deletes that too."
            try:
                settings = self._runner(settings).current_settings() or settings
                if failed := self._runner(settings).failed_workers(settings.worker_names()):
                    raise Unavailable(f"{min(failed)} is down, and may hold environments")
                count = sum(self._status(each).environments for each in settings.worker_names())
            except Error as error:
                raise Unavailable(error.message, hint=hint) from None
            if count:
                raise Refused(f"{name} holds {counted(count, 'environment')}", hint=hint)
        self._catalog.forget(name)
        try:
            self._link.detach(settings.worker_names())
            if not keep:
                self._runner(settings).remove()
        except Error:
            if saved:
                self._catalog.save(saved)
            raise

    def stop(self, name: str, workers: list[str]) -> None:
        """Stop some workers of the runner of `name`, whatever their release."""
        if not (settings := self._catalog.get(runner_of(name))):
            raise InvalidInput(f"{name} is not a remote runner", hint="Leave out --on.")
        self._link.detach(workers)
        for worker in workers:
            self._runner(settings).stop(worker)

    def _provision(self, name: str, changes: dict[str, Any], *, force: bool) -> None:
        saved = self._catalog.get(name)
        # A colleague, or this user on another machine, may have set it up or changed it.
        current = self._runner(saved or RunnerSettings(name=name)).current_settings()
        before = current or saved
        after = replace(before or RunnerSettings(name=name), **changes)
        runner = self._runner(after)
        if current:
            runner.check_change(current)
        if before:
            dropped = before.worker_names()[after.workers :]
            restarted = before.worker_names() if runner.restarts_from(before) else []
            if not force:
                self._check_not_in_use(runner, dropped, restarted)
            self._link.detach(dropped + restarted)
        runner.provision()
        names = ("PATH", *runner.saved_variables)
        variables = {name: os.environ[name] for name in names if name in os.environ}
        self._catalog.save(replace(after, variables=after.variables | variables))
        try:
            for worker in after.worker_names():
                self._status(worker)
        except Error:
            if not saved:
                self._catalog.forget(name)
            raise

    def _check_not_in_use(
        self, runner: RemoteRunner, dropped: Sequence[str], restarted: Sequence[str]
    ) -> None:
        if not (affected := {*dropped, *restarted}):
            return
        for worker in sorted(affected - runner.failed_workers(sorted(affected))):
            with suppress(Unavailable):  # It may be changed just because it cannot be reached.
                status = self._status(worker)
                if worker in dropped and status.environments:
                    held = counted(status.environments, "environment")
                    raise Refused(
                        f"{worker} would go, and holds {held}",
                        hint="Delete those first. With --force they wait on the worker's volume.",
                    )
                if status.running:
                    raise Refused(
                        f"{worker} would restart, and processes are running there",
                        hint="Wait for them, or use --force.",
                    )

    def _status(self, worker: str) -> WorkerStatus:
        with closing(self._link.reach(worker, self._progress)) as connection:
            return connection.call(GetStatus())

    def _runner(self, settings: RunnerSettings) -> RemoteRunner:
        return runner_class(settings.name)(settings, self._home, self._progress)
