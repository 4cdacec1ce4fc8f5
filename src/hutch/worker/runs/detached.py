"""Detached runs. Each is a process beside the worker, and a client of it like any other.

An environment's `run` folder exists from a run's start until the run itself says that it is over.
A folder without a process is a run that was interrupted, and whose model key is lost.
"""

import logging
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Literal, Protocol

from hutch.core.text import one_line
from hutch.errors import AlreadyExists, Error, Unavailable
from hutch.util.threads import start_thread
from hutch.worker.system.disk import remove_tree

RUN_MODULE = "hutch.agent.detached_process"
"""The worker's one dependency on code above it, by name and never by import.

A detached run must outlive the user's machine, so only the worker can start it. It runs in a
process of its own and uses the worker through the socket, as any other client does.
"""

_STOP_SECONDS = 20

_running: dict[Path, subprocess.Popen[bytes]] = {}
_lock = threading.Lock()

log = logging.getLogger(__name__)


class RunEnvironment(Protocol):
    """What a run needs of the environment that it works in."""

    @property
    def id(self) -> str: ...

    @property
    def folder(self) -> Path: ...

    def set_paused(self, paused: bool) -> None: ...


def run_state(env: RunEnvironment) -> Literal["none", "running", "interrupted"]:
    folder = _folder(env)
    if not folder.exists():
        return "none"
    return "running" if folder in _running else "interrupted"


def start_run(
    env: RunEnvironment,
    job: bytes,
    *,
    worker_socket: Path,
    busy: Callable[[], AbstractContextManager[object]],
) -> None:
    """Returns once the run has attached to the environment, so that it can be waited for at once.

    `busy` is held while the run lasts, to keep the worker from exiting as idle.
    """
    folder = _folder(env)
    with _lock:
        if run_state(env) == "running":
            raise AlreadyExists(
                f"a detached run is at work in {env.id} already",
                hint=f"`hutch say {env.id} TEXT` speaks to it, and `hutch stop {env.id}` ends it.",
            )
        existed = folder.exists()
        folder.mkdir(exist_ok=True)
        with open(_log_path(env), "wb") as errors:
            # The job goes through a pipe: arguments and variables can be read by other processes.
            _running[folder] = process = subprocess.Popen(
                [sys.executable, "-P", "-m", RUN_MODULE, worker_socket, folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                cwd="/",
            )
    assert process.stdin and process.stdout
    with suppress(BrokenPipeError), process.stdin:
        process.stdin.write(job)
    with process.stdout:
        is_ready = bool(process.stdout.readline())
    if not is_ready:
        process.wait()
        _forget(folder, process)
        if not existed:
            remove_tree(folder)
        last_line = _log_path(env).read_text(errors="replace").strip().rpartition("\n")[2]
        raise Unavailable(
            f"the run did not start on the runner: {one_line(last_line, 300)}",
            hint="Check that Hutch is installed there with all its dependencies.",
        )
    start_thread(_supervise, env, process, busy)


def stop_run(env: RunEnvironment) -> bool:
    """Stop the run so that it cannot be resumed. False if there was none."""
    folder = _folder(env)
    existed = folder.exists()
    remove_tree(folder)
    if process := _running.get(folder):
        process.terminate()
        try:
            process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
    return existed


def interrupt_runs() -> None:
    """Call before the worker stops their commands, or the runs would report that they ended."""
    for process in list(_running.values()):
        process.kill()


def pause_interrupted(environments: Iterable[RunEnvironment]) -> None:
    for env in environments:
        if run_state(env) == "interrupted":
            env.set_paused(True)


def _supervise(
    env: RunEnvironment,
    process: subprocess.Popen[bytes],
    busy: Callable[[], AbstractContextManager[object]],
) -> None:
    with busy():
        process.wait()
        _forget(_folder(env), process)
        if run_state(env) == "interrupted":
            log.warning("the run in %s ended with %s", env.id, process.returncode)
            with suppress(Error, OSError):
                env.set_paused(True)


def _forget(folder: Path, process: subprocess.Popen[bytes]) -> None:
    with _lock:
        if _running.get(folder) is process:
            del _running[folder]


def _folder(env: RunEnvironment) -> Path:
    return env.folder / "run"


def _log_path(env: RunEnvironment) -> Path:
    return env.folder / "run.log"
