"""The base of every runner but `local`: a program such as `ssh` runs scripts on the runner."""

import os
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec

from hutch.client.runners import scripts
from hutch.client.runners.bundle import Target, bundle_for
from hutch.client.runners.catalog import RunnerSettings
from hutch.core.streams import Progress
from hutch.core.text import printable
from hutch.errors import Unavailable
from hutch.util.threads import start_thread
from hutch.wire.local import GREETING

LONG_JOB_SECONDS = 1800
_MAX_BANNER_BYTES = 1 << 16


class NotInstalled(Unavailable):
    """The runner answers, but lacks this version of the worker."""


class RemoteRunner(ABC):
    root = scripts.ON_VOLUME
    """Where the worker's state and code are, as a word of the shell."""
    saved_variables: tuple[str, ...] = ()
    """The variables that tell the program where the runner is."""

    def __init__(
        self,
        settings: RunnerSettings,
        home: Path,
        progress: Progress,
        variables: Mapping[str, str] = os.environ,
    ) -> None:
        self.settings = settings
        self.name = settings.name
        self.home = home
        self.progress = progress
        self.variables = {**settings.variables, **variables}
        paths = (each["PATH"] for each in (variables, settings.variables) if "PATH" in each)
        self.variables["PATH"] = ":".join(dict.fromkeys(":".join(paths).split(":"))) or os.defpath
        self.timeout = _timeout(self.variables)

    @abstractmethod
    def shell(self, worker: str, script: str) -> list[str]:
        """The command that runs `script` on the worker's machine, with both streams joined."""

    @abstractmethod
    def provision(self) -> None:
        """Make what the runner needs, as its settings say. Safe to repeat."""

    @abstractmethod
    def remove(self) -> None:
        """Free all that the runner holds, its environments too. Safe to repeat."""

    @abstractmethod
    def connection_hint(self) -> str:
        """What to try when the runner cannot be reached."""

    def current_settings(self) -> RunnerSettings | None:
        """The settings that the runner itself shows, if it is set up and keeps any."""
        return None

    def restarts_from(self, before: RunnerSettings) -> bool:
        """Whether `provision` would end the workers that run with those settings."""
        return False

    def check_change(self, before: RunnerSettings) -> None:
        """Raise if a runner that has those settings cannot be given these."""
        return

    def failed_workers(self, workers: Sequence[str]) -> set[str]:
        """Those of `workers` that are known to be down, and not on their way back."""
        return set()

    def recover(self, worker: str) -> bool:
        """Bring back a machine that is down. False if there is nothing to be done."""
        return False

    def open(self, worker: str) -> socket.socket:
        """A stream to the worker, which is started if there is none."""
        try:
            return self._open(worker)
        except NotInstalled:
            raise
        except Unavailable:
            if not self.recover(worker):
                raise
        return self._open(worker)

    def stop(self, worker: str) -> None:
        self.run(self.shell(worker, scripts.stop(self.root)), seconds=self.timeout + 60)

    def install(self, worker: str) -> None:
        bundle = self.bundle(self.target(self.shell(worker, scripts.DESCRIBE_PYTHON)))
        self.progress(f"Installing the worker on {worker}")
        with open(bundle, "rb") as archive:
            argv = self.shell(worker, scripts.install(self.root))
            self.run(argv, stdin=archive, seconds=LONG_JOB_SECONDS)

    def target(self, describe: Sequence[str], seconds: float | None = None) -> Target:
        """The Python that the command `describe` reports."""
        last_line = self.run(describe, seconds=seconds).strip().rpartition("\n")[2]
        try:
            target = msgspec.json.decode(last_line, type=Target)
        except msgspec.DecodeError:
            raise self.failure(f"its Python answered {last_line[:200]!r}") from None
        target.check(self.name)
        return target

    def bundle(self, target: Target) -> Path:
        return bundle_for(target, self.home / "runners" / "bundles", self.progress)

    def run(
        self, argv: Sequence[str], *, stdin: IO[bytes] | bytes = b"", seconds: float | None = None
    ) -> str:
        """A program's output. Its failure is the runner's."""
        seconds = seconds or self.timeout
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as stderr:
            source = subprocess.PIPE if isinstance(stdin, bytes) else stdin
            with self._spawn(argv, source, output, stderr) as process:
                try:
                    process.communicate(stdin if isinstance(stdin, bytes) else None, seconds)
                except subprocess.TimeoutExpired:
                    raise self.failure(f"no answer within {seconds:g} s") from None
                finally:
                    process.kill()
            if process.returncode:
                message = _tail(stderr) or _tail(output)
                raise self.failure(message or f"{argv[0]} ended with status {process.returncode}")
            output.seek(0)
            return output.read(16 << 20).decode(errors="replace")

    def failure(self, reason: str) -> Unavailable:
        return Unavailable(f"runner {self.name}: {reason}", hint=self.connection_hint())

    def _open(self, worker: str) -> socket.socket:
        ours, theirs = socket.socketpair()
        with tempfile.TemporaryFile() as stderr:
            with theirs:
                argv = self.shell(worker, scripts.relay(self.root))
                process = self._spawn(argv, theirs.fileno(), theirs.fileno(), stderr)
            try:
                if _await_greeting(ours, self.timeout):
                    start_thread(process.wait)
                    return ours
                with suppress(subprocess.TimeoutExpired):
                    process.wait(2)
                reason = _tail(stderr) or "the stream ended before the worker answered"
            except TimeoutError:
                reason = f"no answer within {self.timeout:g} s"
            ours.close()
            process.kill()
            process.wait()
        # The second is what a new system Python says of the old one's libraries.
        if scripts.NOT_INSTALLED in reason or "No module named 'hutch'" in reason:
            raise NotInstalled(
                f"{worker} has no worker of this version", hint=self.connection_hint()
            )
        raise self.failure(reason)

    def _spawn(
        self,
        argv: Sequence[str],
        stdin: IO[bytes] | int,
        stdout: IO[bytes] | int,
        stderr: IO[bytes],
    ) -> "subprocess.Popen[bytes]":
        try:
            # In a session of its own it has no terminal, and so cannot prompt.
            return subprocess.Popen(
                argv,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                env=self.variables,
                start_new_session=True,
            )
        except OSError as error:
            raise Unavailable(
                f"runner {self.name} needs the program `{argv[0]}`: {error.strerror}",
                hint="Install it, or put it on PATH.",
            ) from None


def _timeout(variables: Mapping[str, str]) -> float:
    with suppress(KeyError, ValueError):
        return min(3600.0, max(0.1, float(variables["HUTCH_RUNNER_SECONDS"])))
    return 30.0


def _await_greeting(stream: socket.socket, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    received = b""
    while not received.endswith(GREETING):
        stream.settimeout(max(0.001, deadline - time.monotonic()))
        try:
            piece = stream.recv(4096)
        except ConnectionError:
            return False
        if not piece or len(received := received + piece) > _MAX_BANNER_BYTES:
            return False
    stream.settimeout(None)
    return True


def _tail(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - 2000))
    return printable(file.read().decode(errors="replace").strip())
