"""Detached runs. Each is a process beside the worker, and a client of it like any other.

An environment's `run` folder exists from a run's start until the run itself says that it is over.
A folder without a process is a run that was interrupted, and whose key is lost.
"""

import logging
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from hutch.core.text import one_line
from hutch.errors import AlreadyExists, Error, Unavailable
from hutch.worker.system.disk import remove_tree

if TYPE_CHECKING:
    from hutch.worker.environments.environment import Environment
    from hutch.worker.worker import Worker

STOP_SECONDS = 20

_running: dict[Path, subprocess.Popen[bytes]] = {}
_lock = threading.Lock()

log = logging.getLogger(__name__)


def run_state(env: "Environment") -> Literal["none", "running", "interrupted"]:
    folder = _folder(env)
    if not folder.exists():
        return "none"
    return "running" if folder in _running else "interrupted"


def start_run(worker: "Worker", env: "Environment", job: bytes) -> None:
    """Returns once the run attends the environment, so that waiting for it works at once."""
    folder = _folder(env)
    with _lock:
        if run_state(env) == "running":
            raise AlreadyExists(
                f"a detached run is at work in {env.id} already",
                hint=f"`hutch say {env.id} TEXT` speaks to it, and `hutch stop {env.id}` ends it.",
            )
        was_there = folder.exists()
        folder.mkdir(exist_ok=True)
        with open(_log_of(env), "wb") as errors:
            # The job goes through a pipe: arguments and variables can be read by other processes.
            _running[folder] = process = subprocess.Popen(
                [sys.executable, "-P", "-m", "hutch.agent.detached_process", worker.socket, folder],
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
        if not was_there:
            remove_tree(folder)
        last_words = _log_of(env).read_text(errors="replace").strip().rpartition("\n")[2]
        raise Unavailable(
            f"the run did not start on the runner: {one_line(last_words, 300)}",
            hint="Check that Hutch is installed there with all its dependencies.",
        )
    threading.Thread(target=_supervise, args=(worker, env, process), daemon=True).start()


def stop_run(env: "Environment") -> bool:
    """End the run for good. False if there was none."""
    folder = _folder(env)
    existed = folder.exists()
    remove_tree(folder)
    if process := _running.get(folder):
        process.terminate()
        try:
            process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
    return existed


def interrupt_runs() -> None:
    """Before the worker ends their commands, which they would take for the end of their work."""
    for process in list(_running.values()):
        process.kill()


def pause_interrupted(worker: "Worker") -> None:
    for env in worker.environments.all():
        if run_state(env) == "interrupted":
            env.set_paused(True)


def _supervise(worker: "Worker", env: "Environment", process: subprocess.Popen[bytes]) -> None:
    with worker.busy():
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


def _folder(env: "Environment") -> Path:
    return env.folder / "run"


def _log_of(env: "Environment") -> Path:
    return env.folder / "run.log"
