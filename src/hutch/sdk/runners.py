"""Adding, checking and removing runners."""

import re
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from msgspec import Struct

from hutch.client.connection.runner_setup import RunnerSetup
from hutch.client.connection.workers import Workers
from hutch.client.runners.catalog import RunnerCatalog, RunnerSettings
from hutch.client.runners.fixes import adapt_fix
from hutch.core.runner_names import LOCAL, runner_of
from hutch.core.streams import Progress
from hutch.errors import Error, InvalidInput
from hutch.util.user_dirs import state_folder
from hutch.wire.messages.worker import Diagnose, Finding, GetStatus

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
        self._catalog = RunnerCatalog(self._home)
        self._setup = RunnerSetup(self._home, self._progress)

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
        name = _check_runner_name(name)
        changes = _check_options(
            name,
            base_image=base_image,
            workers=workers,
            cpus=cpus,
            memory=memory,
            disk=disk,
            storage_class=storage_class,
        )
        if name != LOCAL:
            self._setup.add(name, changes, force=force)

    def remove(self, name: str, *, force: bool = False, keep: bool = False) -> None:
        """Delete a runner's workers and data. With `keep`, only forget it here."""
        name = _check_runner_name(name)
        if name == LOCAL:
            raise InvalidInput("the runner `local` cannot be removed", hint="It costs nothing.")
        self._setup.remove(name, force=force, keep=keep)

    def list(self) -> list[RunnerInfo]:
        """Each runner, with how many of its workers answer and what they hold."""
        local = [RunnerSettings(name=LOCAL)] if sys.platform == "linux" else []
        start_errors: dict[str, Error] = {}
        with self._workers() as workers:
            try:
                if local:  # Even if it has never been used: that it works is the question.
                    workers.connection(LOCAL)
            except Error as error:
                start_errors[LOCAL] = error
            replies, errors = workers.ask_all(GetStatus(), seconds=10)
        errors |= start_errors
        found = []
        for settings in local + self._catalog.all():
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
        with self._workers() as workers:
            for worker in workers.names_on(name) if name else workers.names():
                try:
                    reported = workers.connection(worker).call(Diagnose())
                    findings = [adapt_fix(worker, each) for each in reported]
                except Error as error:
                    findings = [Finding("connection", False, error.message, error.hint)]
                yield from ((worker, finding) for finding in findings)

    def stop(self, name: str) -> None:
        """Stop a remote runner's workers, of whatever version. The next call starts them."""
        with self._workers() as workers:
            self._setup.stop(name, workers.names_on(name))

    def _workers(self) -> "closing[Workers]":
        return closing(Workers(self._home, progress=self._progress))


def _check_runner_name(name: str) -> str:
    """Taking a worker's name for its runner's would remove or change all the other workers."""
    if (runner := runner_of(name)) != name:
        raise InvalidInput(
            f"{name} is one worker, and this is for a whole runner",
            hint=f"Name {runner}. `hutch runner add {runner} --workers N` scales it.",
        )
    return runner


def _check_options(runner: str, **options: Any) -> dict[str, Any]:
    given = {key: value for key, value in options.items() if value is not None}
    for key, value in given.items():
        kinds, pattern, example = _OPTIONS[key]
        flag = f"--{key.replace('_', '-')}"
        if not runner.startswith(kinds):
            raise InvalidInput(f"{flag} is not for {runner}", hint=f"It is for {', '.join(kinds)}.")
        if not re.fullmatch(pattern, str(value), re.ASCII):
            raise InvalidInput(f"{flag} cannot be {value!r}", hint=f"Write it like {example}.")
    return {key: (int if key == "workers" else str)(value) for key, value in given.items()}
