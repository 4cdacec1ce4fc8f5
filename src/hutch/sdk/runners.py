"""Adding, checking and removing runners."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from hutch.client.connection.workers import Workers
from hutch.client.link.control import Link
from hutch.client.runners.catalog import RunnerCatalog, Settings
from hutch.client.runners.fixes import worded_for
from hutch.client.runners.kinds import kind_of
from hutch.client.runners.names import LOCAL, runner_of
from hutch.client.runners.remote import Remote
from hutch.core.text import counted
from hutch.errors import Error, InvalidInput, Refused, Unavailable
from hutch.util.user_dirs import state_folder
from hutch.wire.connection import Progress
from hutch.wire.messages.worker import Diagnose, Finding, GetStatus, WorkerStatus

_QUANTITY = r"\d+(\.\d+)?(m|k|[KMGTP]i|[MGTP])?"
_OPTIONS = {
    "base_image": (("docker", "podman", "kubernetes"), r"\w[\w./:@-]*", "debian:13-slim"),
    "workers": (("kubernetes",), r"[1-9]\d{0,3}", "4"),
    "cpus": (("kubernetes",), _QUANTITY, "2 or 500m"),
    "memory": (("kubernetes",), _QUANTITY, "512Mi or 32Gi"),
    "disk": (("kubernetes",), _QUANTITY, "200Gi"),
    "storage_class": (("kubernetes",), r"[a-z0-9][a-z0-9.-]*", "standard"),
}


class RunnerInfo(Struct, frozen=True, kw_only=True):
    name: str
    workers: int
    reachable: int
    environments: int
    """Of all projects, on the workers that answered."""
    error: str | None = None


class Runners:
    """The places where this user's environments can run."""

    def __init__(self, home: Path | None = None, progress: Progress | None = None) -> None:
        self._home = home or state_folder()
        self._progress = progress or (lambda line: None)
        self._roster = RunnerCatalog(self._home)

    def add(
        self,
        name: str,
        *,
        base_image: str | None = None,
        workers: int | None = None,
        cpus: str | None = None,
        memory: str | None = None,
        disk: str | None = None,
        storage_class: str | None = None,
        force: bool = False,
    ) -> None:
        """Set a runner up, or change it. Settings that are left out stay as they were.

        Without `force`, it refuses a change that would end processes or strand environments.
        """
        name = _whole(name)
        changes = _checked(
            name,
            base_image=base_image,
            workers=workers,
            cpus=cpus,
            memory=memory,
            disk=disk,
            storage_class=storage_class,
        )
        if name != LOCAL:
            with self._roster.locked(name):
                self._set_up(name, changes, force=force)

    def ensure(self, name: str) -> None:
        """Add a runner with the settings that it has, unless somebody has just done so."""
        name = runner_of(name)
        with self._roster.locked(name):
            if name != LOCAL and not self._roster.get(name):
                self._set_up(name, {}, force=False)

    def remove(self, name: str, *, force: bool = False, keep: bool = False) -> None:
        """Take a runner's worker and data away. With `keep`, only forget it here."""
        name = _whole(name)
        if name == LOCAL:
            raise InvalidInput("the runner `local` cannot be removed", hint="It costs nothing.")
        known = self._roster.get(name)
        settings = known or Settings(name=name)
        if not (force or keep):
            hint = "--keep forgets the runner and leaves its data; --force deletes that too."
            try:
                settings = self._remote(settings).existing() or settings
                if stuck := self._remote(settings).stuck(settings.worker_names()):
                    raise Unavailable(f"{min(stuck)} is down, and may hold environments")
                statuses = self._statuses(settings.worker_names())
            except Error as error:
                raise Unavailable(error.message, hint=hint) from None
            if held := sum(status.environments for status in statuses):
                raise Refused(f"{name} holds {counted(held, 'environment')}", hint=hint)
        self._roster.forget(name)
        try:
            Link(self._home).detach(settings.worker_names())
            if not keep:
                self._remote(settings).remove()
        except Error:
            if known:
                self._roster.save(known)
            raise

    def list(self) -> list[RunnerInfo]:
        """Each runner, with how many of its workers answer and what they hold."""
        here = [Settings(name=LOCAL)] if sys.platform == "linux" else []
        unstarted: dict[str, Error] = {}
        with self._workers() as reach:
            try:
                if here:  # Even if it has never been used: that it works is the question.
                    reach.connection(LOCAL)
            except Error as error:
                unstarted[LOCAL] = error
            replies, errors = reach.ask_all(GetStatus(), seconds=10)
        errors |= unstarted
        found = []
        for settings in here + self._roster.all():
            names = settings.worker_names()
            statuses = [replies[each] for each in names if each in replies]
            info = RunnerInfo(
                name=settings.name,
                workers=len(names),
                reachable=len(statuses),
                environments=sum(status.environments for status in statuses),
                error=next((errors[each].message for each in names if each in errors), None),
            )
            found.append(info)
        return found

    def check(self, name: str | None = None) -> Iterator[tuple[str, Finding]]:
        """Each need of each worker's machine, of one runner or of all."""
        with self._workers() as reach:
            for worker in reach.names_on(name) if name else reach.names():
                try:
                    said = reach.connection(worker).call(Diagnose())
                    findings = [worded_for(worker, each) for each in said]
                except Error as error:
                    findings = [Finding("connection", False, error.message, error.hint)]
                yield from ((worker, finding) for finding in findings)

    def stop(self, name: str) -> None:
        """Stop a remote runner's workers, of whatever version. The next call starts them."""
        with self._workers() as reach:
            workers = reach.names_on(name)
        settings = self._roster.get(runner_of(name))
        if not settings:
            raise InvalidInput(f"{name} is not a remote runner", hint="Leave out --on.")
        Link(self._home).detach(workers)
        for worker in workers:
            self._remote(settings).stop(worker)

    def _set_up(self, name: str, changes: dict[str, Any], *, force: bool) -> None:
        known = self._roster.get(name)
        # A colleague, or this user on another machine, may have set it up or changed it.
        found = self._remote(known or Settings(name=name)).existing()
        before = found or known
        after = replace(before or Settings(name=name), **changes)
        remote = self._remote(after)
        if found:
            remote.check_change(found)
        if before:
            dropped = before.worker_names()[after.workers :]
            restarted = before.worker_names() if remote.restarts_from(before) else []
            if not force:
                self._spare(remote, dropped, restarted)
            Link(self._home).detach(dropped + restarted)
        remote.provide()
        kept = {key: os.environ[key] for key in ("PATH", *remote.remembered) if key in os.environ}
        self._roster.save(replace(after, variables=after.variables | kept))
        try:
            self._statuses(after.worker_names())
        except Error:
            if not known:
                self._roster.forget(name)
            raise

    def _spare(self, remote: Remote, dropped: Sequence[str], restarted: Sequence[str]) -> None:
        touched = {*dropped, *restarted}
        for worker in sorted(touched and touched - remote.stuck(sorted(touched))):
            with suppress(Unavailable):  # That it cannot be reached may be why it is changed.
                (status,) = self._statuses([worker])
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

    def _statuses(self, workers: Sequence[str]) -> Sequence[WorkerStatus]:
        with self._workers() as reach:
            return [reach.connection(worker).call(GetStatus()) for worker in workers]

    def _remote(self, settings: Settings) -> Remote:
        return kind_of(settings.name)(settings, self._home, self._progress)

    def _workers(self) -> "closing[Workers]":
        return closing(Workers(self._home, progress=self._progress))


def _whole(name: str) -> str:
    """Taking a worker's name for its runner's would remove or change all the other workers."""
    if (runner := runner_of(name)) != name:
        raise InvalidInput(
            f"{name} is one worker, and this is for a whole runner",
            hint=f"Name {runner}. `hutch runner add {runner} --workers N` scales it.",
        )
    return runner


def _checked(runner: str, **options: Any) -> dict[str, Any]:
    given = {key: value for key, value in options.items() if value is not None}
    for key, value in given.items():
        kinds, pattern, example = _OPTIONS[key]
        flag = f"--{key.replace('_', '-')}"
        if not runner.startswith(kinds):
            raise InvalidInput(f"{flag} is not for {runner}", hint=f"It is for {', '.join(kinds)}.")
        if not re.fullmatch(pattern, str(value), re.ASCII):
            raise InvalidInput(f"{flag} cannot be {value!r}", hint=f"Write it like {example}.")
    return {key: (int if key == "workers" else str)(value) for key, value in given.items()}
